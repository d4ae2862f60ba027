// Warnings: those of one cell, and the section that lists them for the run.

// Under --strict one of them is the finding too, and is not told twice.
function warningFacts(outcome, newKinds = []) {
    const warnings = warningsOf(outcome).filter(({ kind }) => kind !== findingOf(outcome)?.kind);
    return warnings.map(({ kind, step, message, locations = [] }) =>
        html("div", { class: "warned" },
            html("b", {}, `${newKinds.includes(kind) ? "New warning" : "Warning"}: `,
                `${kind} in step ${step}`),
            html("p", {}, message),
            locations.filter((at) => !message.includes(at)).map((at) => aside(code(at)))));
}

// Those that come with a documented bug call for no attention.
const isWarned = ({ now }) => now?.state !== "shown" && warningFacts(now).length > 0;

function warningsSection() {
    const cells = report.cells.filter(isWarned);
    if (cells.length === 0) return null;
    const rows = groupsOf(cells, (cell) => [cell.now.warnings, cell.new_warnings].join());
    return disclosure({ id: "warnings", open: true }, "Warnings", cells.length,
        cappedList({ class: "cases" }, rows, warningsRow, { first: 4, step: 25 }));
}

function warningsRow(cells) {
    return [cellLinks(cells), html("div", {}, warningFacts(cells[0].now, cells[0].new_warnings))];
}
