// The answers of a run with --installed: which known bugs those packages have.

function installedSections() {
    return report.installed.map(({ answer, title, bugs }) =>
        disclosure({ id: `bugs-${answer}`, open: answer !== "not_tried" }, title, bugs.length,
            cappedList({ class: "cases" }, bugs, installedBug, { first: 25, step: 25 })));
}

function installedBug(bug) {
    const cell = report.cells.find((one) => one.case === bug.case && one.topology === bug.topology);
    const versions = Object.entries(bug.packages).map((pair) => pair.join(" ")).join(", ");
    return [
        html("h3", {}, cellLink(cell, {}, bug.case)),
        html("div", {},
            html("p", {}, bug.summary),
            versions !== "" && aside("On ", versions),
            bug.detail && aside(bug.detail)),
    ];
}
