// Who waits for whom. Classes of ranks stand in columns by their distance from the end of their
// chain, so most arrows point to the left. The browser places the boxes, and the arrows follow.

const MOST_BOXES_IN_COLUMN = 6;

// The sides of a mismatch wait for nobody. They are linked to the suspects that differ from them.
function mismatchLinks() {
    if (diagnosis.verdict.kind !== "collective-mismatch") return [];
    const sides = rankClasses.filter((alike) => alike.role === "waiting" && !alike.awaits.length);
    const odd = suspectClasses.filter((alike) => !alike.awaits.length);
    const meet = (a, b) => a.groups.some((group) => b.groups.includes(group));
    if (odd.length === 0)
        return sides.length === 2 && meet(...sides) ? [[sides[1], sides[0]]] : [];
    return sides.filter((side) => side.waits_for_suspects)
        .flatMap((side) => odd.filter((other) => meet(side, other)).map((other) => [side, other]));
}

const distanceOf = (alike) => (isSuspect(alike) ? 0 : alike.distance);

// In a large job nearly every class waits for every other. The waits that lead towards the end of
// the chain explain the hang, so the rest are drawn only for a class that has no such wait.
function tellingWaits(alike) {
    const nearer = alike.awaits.filter((other) => distanceOf(other) < distanceOf(alike));
    return nearer.length > 0 ? nearer : alike.awaits;
}

const links = [
    ...rankClasses.flatMap((from) => tellingWaits(from).map((to) => ({ from, to, kind: "wait" }))),
    ...mismatchLinks().map(([from, to]) => ({ from, to, kind: "mismatch" })),
];

const linked = new Set(links.flatMap(({ from, to }) => [from, to]));
const isInGraph = (alike) => linked.has(alike) || ["waiting", "open"].includes(alike.role);

function columnTitle(distance, members) {
    if (distance > 0)
        return `${count(distance, "wait")}${distance < diagnosis.farthest ? "" : " or more"} away`;
    if (members.every(isSuspect)) return "Suspects";
    if (members.every(({ isInCycle }) => isInCycle)) return "Waiting for each other";
    return links.some(({ kind }) => kind === "wait") ? "Where the waits end" : "";
}

// The evidence against the suspects is just above.
function classBox(alike) {
    return html("div", { class: "box", "data-role": alike.role },
        classHeading(alike, 3),
        !isSuspect(alike) && html("p", { class: "evidence" }, evidenceOf(alike)));
}

function foldedBox(folded, unfold) {
    return html("div", { class: "box folded" },
        button({ class: "link", onclick: unfold },
            `Show ${count(ranksOf(folded).length, "more rank")}, of ${folded.length} kinds`));
}

// A column is {title, boxes}. A box is {element, column}, and `boxOf` has each class's.
function arrangeBoxes(unfolded, unfold) {
    const drawn = rankClasses.filter(isInGraph);
    const distances = [...new Set(drawn.map(distanceOf))].sort((a, b) => a - b);
    const boxOf = new Map();
    const columns = distances.map((distance, column) => {
        const members = drawn.filter((alike) => distanceOf(alike) === distance);
        const fits = unfolded.has(distance) || members.length <= MOST_BOXES_IN_COLUMN;
        const folded = fits ? [] : members.slice(MOST_BOXES_IN_COLUMN - 1);
        const rest = !fits && { column, element: foldedBox(folded, () => unfold(distance)) };
        for (const [i, alike] of members.entries())
            boxOf.set(alike,
                i < members.length - folded.length ? { column, element: classBox(alike) } : rest);
        const boxes = [...new Set(members.map((alike) => boxOf.get(alike)))];
        return { title: columnTitle(distance, members), boxes };
    });
    return { columns, boxOf };
}

// An arrow's stops are its two boxes and a gap in each column between, so that it crosses no box.
// The arrows to one box share their gaps.
function routeArrows({ columns, boxOf }) {
    const arrows = [];
    for (const link of links) {
        const [from, to] = [boxOf.get(link.from), boxOf.get(link.to)];
        if (arrows.some(({ stops }) => stops[0] === from && stops.at(-1) === to)) continue;
        const step = Math.sign(to.column - from.column);
        const gaps = [];
        for (let column = from.column + step; column !== to.column; column += step) {
            const { boxes } = columns[column];
            if (!boxes.some(({ toward }) => toward === to))
                boxes.push({ column, toward: to, element: html("div", { class: "gap" }) });
            gaps.push(boxes.find(({ toward }) => toward === to));
        }
        const isAtFault = link.kind === "mismatch" || isSuspect(link.to) ||
            (link.from.isInCycle && link.to.isInCycle);
        arrows.push({ kind: link.kind, isAtFault, stops: [from, ...gaps, to] });
    }
    return arrows;
}

// Each box goes to the mean height of its neighbours on the left, so that few arrows cross.
function orderBoxes(columns, arrows) {
    const joined = new Map(columns.flatMap(({ boxes }) => boxes.map((box) => [box, []])));
    for (const { stops } of arrows)
        for (let i = 1; i < stops.length; i++) {
            const [left, right] = stops.slice(i - 1, i + 1).sort((a, b) => a.column - b.column);
            if (left.column < right.column) joined.get(right).push(left);
        }
    for (const [column, { boxes }] of columns.entries()) {
        const height = (box) => joined.get(box).reduce((sum, left, _, all) =>
            sum + (columns[column - 1].boxes.indexOf(left) + 1) / all.length, 0) || Infinity;
        boxes.sort((a, b) => height(a) - height(b) || 0);
    }
}

function sidesOf({ element }) {
    const { offsetLeft: left, offsetTop: top, offsetWidth, offsetHeight } = element;
    return { left, right: left + offsetWidth, y: top + offsetHeight / 2 };
}

const HEAD = 7; // an arrowhead's length

// Within a column an arrow bows out to the left, and a longer one goes around a shorter one.
function bow(from, to) {
    const [x, start, end] = [from.left, from.y + 7, to.y - 7];
    const out = x - Math.min(26 + Math.abs(end - start) / 5, 52);
    const line = `M${x} ${start}C${out} ${start} ${out} ${end} ${x - HEAD} ${end}`;
    return { line, tip: [x, end, -1] };
}

// An arrow to the right runs a little lower, or it would hide the one that comes back.
function curve(stops) {
    const isLeftward = stops[0].left > stops.at(-1).left;
    const [exit, entry, outward, drop] =
        isLeftward ? ["left", "right", 1, 0] : ["right", "left", -1, 10];
    let [x, y] = [stops[0][exit], stops[0].y + drop];
    let line = `M${x} ${y}`;
    for (const stop of stops.slice(1)) {
        const isLast = stop === stops.at(-1);
        const [nextX, nextY] = [stop[entry] + (isLast ? outward * HEAD : 0), stop.y + drop];
        const middle = (x + nextX) / 2;
        line += `C${middle} ${y} ${middle} ${nextY} ${nextX} ${nextY}`;
        [x, y] = [isLast ? stop[entry] : stop[exit], nextY];
        line += `H${x}`;
    }
    return { line, tip: [x, y, outward] };
}

function drawArrow({ kind, isAtFault, stops }) {
    const sides = stops.map(sidesOf);
    const { line, tip: [x, y, outward] } =
        stops[0].column === stops.at(-1).column ? bow(...sides) : curve(sides);
    const head = `M${x + outward} ${y}l${outward * HEAD} -4v8z`;
    return svg("g", { class: classes({ [kind]: true, "at-fault": isAtFault }) },
        svg("path", { class: "line", d: kind === "wait" ? line : `${line}H${x}` }),
        kind === "wait" && svg("path", { class: "head", d: head }));
}

function waitGraph(unfolded = new Set()) {
    const unfold = (distance) => graph.replaceWith(waitGraph(unfolded.add(distance)));
    const arrangement = arrangeBoxes(unfolded, unfold);
    const { columns } = arrangement;
    const arrows = routeArrows(arrangement);
    orderBoxes(columns, arrows);

    const bowsLeft = arrows.some(({ stops }) => stops.every(({ column }) => column === 0));
    const canvas = svg("svg", { "aria-hidden": true });
    const flags = {
        graph: true,
        bowed: bowsLeft,
        "from-suspects": suspectClasses.some(isInGraph),
    };
    const graph = html("div", { class: classes(flags) },
        columns.map(({ title, boxes }) => [
            html("h3", { class: "aside" }, title),
            html("div", { class: "column" }, boxes.map(({ element }) => element)),
        ]),
        canvas);
    const observer = new ResizeObserver(() => fill(canvas, arrows.map(drawArrow)));
    for (const element of [graph, ...graph.querySelectorAll(".box")]) observer.observe(element);
    return graph;
}

function renderWaits() {
    if (!rankClasses.some(isInGraph)) return;
    const has = (kind) => links.some((link) => link.kind === kind);
    fill(byId("waits"),
        html("h2", {}, links.length > 0 ? "Who waits for whom" : "Open operations"),
        aside("Ranks that are alike share a box.",
            has("wait") && " An arrow points to ranks that they wait for.",
            rankClasses.some((alike) => tellingWaits(alike).length < alike.awaits.length) &&
                " Waits that lead no nearer to the end of the chain are left out.",
            has("mismatch") && " A dashed line joins calls that differ."),
        waitGraph());
}
