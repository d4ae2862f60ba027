// The case-by-topology grid, family by family. Cases share few topologies, so each lays out its own.

const FIRST_ENTRIES = 11; // with the button for more, that fills rows of two, three or four

const byNumbers = new Intl.Collator("en", { numeric: true }).compare; // dp=2 before dp=10

function renderGrid(matches) {
    const [matching, all] = [report.cells.filter(matches).length, report.cells.length];
    fill(byId("matches"), matching < all && [
        html("b", {}, `Matches: ${number(matching)} of ${count(all, "cell")}.`), " ",
        button({ class: "link", onclick: clearFilters }, "Clear the filters"),
    ]);
    const families = groupsOf(report.cells, familyOf)
        .filter((cells) => cells.some(matches))
        .sort(troubleFirst(familyOf));
    const isOpen = (cells) => matching < all || families.length === 1 || cells.some(isTrouble);
    fill(byId("grid"),
        cappedList({}, families, (cells) => gridFamily(cells, matches, isOpen(cells)),
            { first: 40, step: 40, noun: "families" }));
}

// A skip is documented, unless the cell ran in the baseline.
const isTrouble = (cell) =>
    !["shown", "hidden", "clean", "skipped"].includes(stateOf(cell.now)) ||
    REGRESSED_CELLS.has(cell) || isWarned(cell);

// Compares groups of cells.
const troubleFirst = (nameOf) => (a, b) =>
    b.some(isTrouble) - a.some(isTrouble) || byNumbers(nameOf(a[0]), nameOf(b[0]));

// A folded family has its cases too, so that the browser's own search finds them.
function gridFamily(cells, matches, open) {
    const cases = groupsOf(cells, (cell) => cell.case)
        .filter((own) => own.some(matches))
        .sort(troubleFirst((cell) => cell.case));
    return html("details", { class: "family", "data-family": familyOf(cells[0]), open },
        html("summary", {},
            html("h3", {}, familyOf(cells[0]), " ", muted(count(cases.length, "case"))),
            stateCounts(cells.filter(matches))),
        cappedList({ class: "cases" }, cases, (own) => gridCase(own, matches),
            { first: 40, step: 40, noun: "cases" }));
}

function unfoldFamilyOf(cell) {
    for (const details of byId("grid").querySelectorAll(".family"))
        details.open ||= details.dataset.family === familyOf(cell);
}

function clearFilters() {
    setFilters(NO_FILTERS);
    byId("search").focus();
}

function gridCase(cells, matches) {
    // The cap must not hide a failure behind passes, nor everything that ran behind skips.
    const interest = (cell) => (stateOf(cell.now) === "skipped" ? 0 : severity(cell));
    const variants = VARIANTS.filter((name) => cells.some((cell) => cell.variant === name));
    const entries = groupsOf(cells, (cell) => cell.topology)
        .map((siblings) => ({ siblings, worst: worstOf(siblings.filter(matches)) }))
        .filter((entry) => entry.worst)
        .sort(({ worst: a }, { worst: b }) =>
            interest(b) - interest(a) || byNumbers(a.topology, b.topology));
    return [
        html("div", {},
            html("h4", {}, cells[0].case),
            aside(caseOf(cells[0]).summary),
            entries.length > FIRST_ENTRIES + 1 && stateCounts(cells.filter(matches))),
        cappedList({ class: "entries" }, entries, (entry) => gridEntry(entry, variants, matches),
            { first: FIRST_ENTRIES, step: 500 }),
    ];
}

function stateCounts(cells) {
    const byState = groupBy(cells, (cell) => stateOf(cell.now));
    const warned = cells.filter(isWarned).length;
    return html("span", { class: "counts aside" },
        STATE_NAMES.filter((state) => byState.has(state)).map((state) =>
            html("span", { "data-state": state },
                mark(state), `${number(byState.get(state).length)} ${state} `)),
        warned > 0 && html("span", { "data-warned": "" }, `${number(warned)} with warnings`));
}

function gridEntry({ siblings, worst }, variants, matches) {
    // A variant that the filters leave out keeps its mark, as the other's context.
    const states = variants.map((variant) => {
        const cells = siblings.filter((cell) => cell.variant === variant);
        const cell = worstOf(cells.filter(matches)) ?? worstOf(cells);
        return cell && stateOf(cell.now);
    });
    const hasWarnings = siblings.some(isWarned);
    const inWords = variants.map((name, i) => `${name} ${states[i] ?? "not run"}`).join(", ") +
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
