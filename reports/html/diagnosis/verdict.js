// The top of the page: the finding, and the suspects with their evidence.

function headline() {
    const { kind, is_cycle, message } = diagnosis.verdict;
    if (!kind) return message.split(".")[0];
    const finding = capitalized(kind.replaceAll("-", " "));
    if (suspects.length === 0)
        return finding + (is_cycle ? ": ranks wait in a cycle" : ", with no rank to suspect");
    const named = spansOf(suspects).length <= 4
        ? rankPhrase(suspects, Infinity) + (diagnosis.has_group_ranks ? " of the group" : "")
        : count(suspects.length, "rank");
    return `${finding}: ${named} ${suspects.length === 1 ? "is the suspect" : "are the suspects"}`;
}

// The job's own words, which end the message of an error or a crash, are left whole.
function clauses() {
    const { kind, message } = diagnosis.verdict;
    if (!kind) return message.split(". ").slice(1);
    if (kind === "error" || kind === "crash") return message.split(/(?<=^[^;]*); /);
    return message.split(kind === "collective-mismatch" ? /; |: (?=ranks? \d)/ : "; ");
}

function inputsPhrase() {
    const { inputs, input_count } = diagnosis.read;
    const left = input_count - inputs.length;
    return inputs.map((input) => (input === "-" ? "standard input" : input)).join(", ") +
        (left ? ` and ${number(left)} more` : "");
}

function tally() {
    const { read, world } = diagnosis;
    return phrases(
        world > 0 && `${number(read.ranks)} of ${count(world, "rank")} read`,
        read.operations > 0 && count(read.operations, "operation"),
        groups.length > 0 && count(groups.length, "group"));
}

function renderVerdict() {
    const { state } = diagnosis.verdict;
    document.title = `${headline()} · Rankle`;
    byId("verdict").className = state;
    fill(byId("verdict"),
        aside(html("b", {}, "Rankle"), " ", phrases(inputsPhrase(), tally())),
        html("h1", {}, mark(VERDICT_MARKS[state]), headline()),
        clauses().map((clause) => html("p", { class: "clause" }, sentence(clause))),
        diagnosis.has_group_ranks && html("p", { class: "note" },
            "These ranks are numbered within their group, and may not be the job's global ranks."));
}

// Classes of ranks with their evidence, a row each.
function evidenceList(some) {
    const row = (alike) => [
        classHeading(alike, 16),
        html("p", {}, evidenceOf(alike)),
    ];
    return cappedList({ class: "rows" }, some, row, { first: 8 });
}

function renderSuspects() {
    if (suspects.length === 0) return;
    const followers = ranksOf(rankClasses.filter((alike) =>
        alike.waits_for_suspects && !isSuspect(alike)));
    const them = suspects.length === 1 ? "it" : "them";
    fill(byId("suspects"),
        html("h2", {}, suspects.length === 1 ? "Suspect" : "Suspects"),
        evidenceList(suspectClasses),
        followers.length > 0 && aside(`Only waiting for ${them}: ${rankPhrase(followers, 16)}.`));
}
