// The states of a cell.

// What each means, the worst first.
const STATES = {
    failed: "The cell did not behave as documented",
    error: "The harness could not run the cell",
    flaky: "The outcome varies from sample to sample",
    missing: "The baseline has this cell, and this run does not",
    unchecked: "The command ended well, but no check applied to it",
    skipped: "The cell did not run",
    shown: "The bug shows, as documented",
    hidden: "The bug hides on this topology, as documented",
    clean: "The checks found nothing in the fixed variant",
};

if (IS_ON_INSTALLED) {
    STATES.failed = "The installed packages have this bug";
    STATES.error = "The script could not tell";
    STATES.clean = "The installed packages do not have this bug";
}

const STATE_NAMES = Object.keys(STATES);

const stateOf = (outcome) => outcome?.state ?? "missing";
const severity = (cell) => STATE_NAMES.length - STATE_NAMES.indexOf(stateOf(cell.now));

// The first of the worst, or undefined if there are none.
function worstOf(cells) {
    const worse = (worst, cell) => (severity(cell) > severity(worst) ? cell : worst);
    return cells.reduce(worse, cells[0]);
}
