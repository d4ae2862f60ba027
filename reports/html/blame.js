// The operations that a finding is about, as tables under its timeline.

function blamedOperations(timeline) {
    return timeline.ranks.flatMap(({ rank, operations }) =>
        operations.filter(({ blamed }) => blamed).map((operation) => ({ ...operation, rank })));
}

function callSite(label, at) {
    return html("div", {}, code(label), " ", html("code", { class: "at" }, at));
}

// The sides of a mismatch, with the words that set them apart marked.
function sidesTable(timeline) {
    const sides = groupsOf(blamedOperations(timeline), ({ label, at }) => `${label}\n${at}`);
    const words = sides.map(([{ label }]) => label.split(/\b/));
    // A send and its receive rightly differ in their names and their peers.
    const isMessage = ["send", "receive"].includes(sides[0]?.[0].op);
    const isDisputed = (side, i) =>
        words.some((others) => others[i] !== side[i]) &&
        !(isMessage && (i === 0 || side.slice(0, i).some((word) => word.includes("]"))));
    const marked = (side) =>
        side.map((word, i) => (isDisputed(side, i) ? html("mark", {}, word) : word));
    const rows = sides.map((side, i) =>
        [rankList(side.map(({ rank }) => rank)), callSite(marked(words[i]), side[0].at)]);
    return rows.length > 0 && table({ class: "blame" }, ["Who", "Calls"], rows);
}

function waitsTable(timeline) {
    const rows = [...groupBy(blamedOperations(timeline), ({ rank }) => rank)];
    const awaitedBy = new Map(timeline.waits);
    return rows.length > 0 && table({ class: "blame" }, ["Who", "For", "Waits in"],
        rows.map(([rank, operations]) => [
            `rank ${rank}`,
            awaitedBy.has(rank) ? `rank ${awaitedBy.get(rank)}` : "—",
            operations.map(({ label, at }) => callSite(label, at)),
        ]));
}
