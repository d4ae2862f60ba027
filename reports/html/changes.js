// What changed: the report's sections, grouped by case. Regressions start open.

function renderChanges() {
    fill(byId("changes"),
        installedSections(),
        report.sections.map(changeSection),
        warningsSection(),
        comparisonsSection(),
        coverageSection(),
        environmentChanges(),
        report.timing && html("p", { class: "aside timing" }, report.timing));
}

function revealSection(section) {
    const details = byId(section.kind);
    details.open = true;
    details.scrollIntoView();
    details.querySelector("summary").focus();
}

function disclosure(attributes, title, size, content) {
    return html("details", attributes,
        html("summary", {}, html("h2", {}, title, " ", html("span", {}, number(size)))),
        content);
}

function changeSection(section, position) {
    const cases = groupsOf(cellsOf(section), (cell) => cell.case);
    const attributes = {
        id: section.kind,
        class: classes({ regression: section.is_regression }),
        open: section.is_regression || position === 0,
    };
    return disclosure(attributes, section.title, section.cells.length,
        cappedList({ class: "cases" }, cases, (cells) => changedCase(section, cells),
            { first: 4, step: 25, noun: "cases" }));
}

// Seeds that fared alike share a row.
function changedCase(section, cells) {
    const rows = groupsOf(cells, (cell) =>
        [cell.series, stateOf(cell.now), findingOf(cell.now)?.kind, cell[section.kind]].join());
    return [
        html("h3", {}, cells[0].case),
        cappedList({}, rows, (row) => changeRow(section, row), { first: 2, step: 50 }),
    ];
}

function changeRow(section, cells) {
    const [cell] = cells;
    const isTiming = section.kind === "slower" || section.kind === "faster";
    const seeds = cells.length > 1 ? count(cells.length, "seed") : `seed ${cell.seed}`;
    const which = phrases(seriesName(cell), HAS_SEEDS && !isTiming && seeds);
    // Beside the name of a lost check, an unchanged mark would seem to be that check's.
    const hasMark = !cell.changed_checks || cell.before.state !== cell.now.state;
    const warningKinds = section.kind.endsWith("_warnings") ? cell[section.kind] : null;
    const what = isTiming
        ? timingChange(seriesOf(cell))
        : warningKinds?.join(", ") ?? [hasMark && transition(cell), changeText(cell)];
    return cellLink(cell, { class: "change" },
        html("span", {}, topologyCode(cell.topology), " ", muted(which)),
        html("span", { class: "what" }, what));
}

function transition({ before, now }) {
    const state = stateOf(now);
    const differs = Boolean(before) && before.state !== state;
    return html("span", { class: "transition" },
        differs && [mark(before.state), spoken(` was ${before.state}, now`), arrow()],
        mark(state), spoken(` ${state}: `));
}

const arrow = () => html("span", { class: "aside", "aria-hidden": true }, "→");

function changeText({ before, now, changed_checks }) {
    if (changed_checks) return changed_checks;
    if (!now) return "Not in this run";
    if (now.state === "flaky") return `${now.passed} of ${count(now.samples, "sample")} passed`;
    const [was, is] = [findingOf(before), findingOf(now)];
    if (!is) return now.reason ?? STATES[now.state];
    return `${was && was.kind !== is.kind ? `${was.kind} → ` : ""}${is.kind}: ${is.message}`;
}
