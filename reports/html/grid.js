// The case-by-topology grid. Cases share few topologies, so each lays out its own.

const FIRST_ENTRIES = 11; // with the button for more, that fills rows of two, three or four

const byNumbers = new Intl.Collator("en", { numeric: true }).compare; // dp=2 before dp=10

function renderGrid(matches) {
    const [matching, all] = [report.cells.filter(matches).length, report.cells.length];
    fill(byId("matches"), matching < all && [
        html("b", {}, `Matches: ${number(matching)} of ${count(all, "cell")}.`), " ",
        button({ class: "link", onclick: clearFilters }, "Clear the filters"),
    ]);
    const cases = groupsOf(report.cells, (cell) => cell.case);
    fill(byId("grid"),
        cappedList({ class: "cases" }, cases.filter((cells) => cells.some(matches)),
            (cells) => gridCase(cells, matches), { first: 40, step: 40, noun: "cases" }));
}

function clearFilters() {
    setFilters(NO_FILTERS);
    byId("search").focus();
}

function gridCase(cells, matches) {
    // The cap must not hide a failure behind passes, nor everything that ran behind skips.
    const interest = (cell) => (stateOf(cell.now) === "skipped" ? 0 : severity(cell));
    const entries = groupsOf(cells, (cell) => cell.topology)
        .map((siblings) => ({ siblings, worst: worstOf(siblings.filter(matches)) }))
        .filter((entry) => entry.worst)
        .sort(({ worst: a }, { worst: b }) =>
            interest(b) - interest(a) || byNumbers(a.topology, b.topology));
    return [
        html("div", {},
            html("h3", {}, cells[0].case),
            aside(caseOf(cells[0]).summary),
            entries.length > FIRST_ENTRIES + 1 && stateCounts(cells.filter(matches))),
        cappedList({ class: "entries" }, entries, (entry) => gridEntry(entry, matches),
            { first: FIRST_ENTRIES, step: 500 }),
    ];
}

function stateCounts(cells) {
    const byState = groupBy(cells, (cell) => stateOf(cell.now));
    return html("p", { class: "counts aside" }, STATE_NAMES
        .filter((state) => byState.has(state))
        .map((state) =>
            html("span", {}, mark(state), `${number(byState.get(state).length)} ${state} `)));
}

function gridEntry({ siblings, worst }, matches) {
    // A variant that the filters leave out keeps its mark, as the other's context.
    const states = VARIANTS.map((variant) => {
        const cells = siblings.filter((cell) => cell.variant === variant);
        const cell = worstOf(cells.filter(matches)) ?? worstOf(cells);
        return cell && stateOf(cell.now);
    });
    const hasWarnings = siblings.some(isWarned);
    const inWords = VARIANTS.map((name, i) => `${name} ${states[i] ?? "not run"}`).join(", ") +
        (hasWarnings ? ", with warnings" : "");
    const attributes = {
        class: "entry",
        "data-state": stateOf(worst.now),
        "data-warned": hasWarnings,
        "aria-label": `${worst.topology}: ${inWords}`,
        title: inWords,
    };
    return cellLink(worst, attributes, states.map(mark), topologyCode(worst.topology),
        hasWarnings && muted("warnings"));
}
