// Which checks applied to commands, and why others did not. Cells that are alike share a row.

function coverageFacts(coverage) {
    if (!coverage) return null;
    const { checked, reasons } = coverage;
    return html("div", { class: "coverage" },
        checked === "" && html("b", {}, "No check applied"),
        html("dl", {},
            checked ? [html("dt", {}, "Checked"), html("dd", {}, checked)] : null,
            reasons.length > 0 && html("dt", {}, "Not checked"),
            reasons.map((reason) => html("dd", {}, reason))));
}

// The least checked come first. It starts open unless every check applied everywhere.
function coverageSection() {
    const cells = report.cells.filter((cell) => coverageOf(cell.now));
    if (cells.length === 0) return null;
    const shortfall = ([cell]) => {
        const { checked, reasons } = coverageOf(cell.now);
        return checked === "" ? 2 : Math.min(reasons.length, 1);
    };
    const rows = groupsOf(cells, (cell) => cell.now.coverage)
        .sort((a, b) => shortfall(b) - shortfall(a));
    const attributes = { id: "coverage", open: shortfall(rows[0]) > 0 };
    return disclosure(attributes, "What was checked", cells.length,
        cappedList({ class: "cases" }, rows, coverageRow, { first: 4, step: 25 }));
}

function cellLinks(cells) {
    const link = (cell) =>
        cellLink(cell, {}, cell.case, " ", topologyCode(cell.topology), " ", muted(cell.variant));
    return cappedList({ class: "links" }, cells, link, { first: 3, step: 50, noun: "cells" });
}

const coverageRow = (cells) => [cellLinks(cells), coverageFacts(coverageOf(cells[0].now))];
