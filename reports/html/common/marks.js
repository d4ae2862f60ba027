// The marks of states. Each has a shape of its own, so colour only repeats it.

const DISC = "M2.5 7a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0";

// A mark is up to three paths in a 14 by 14 box: filled, stroked, and cut out.
const MARKS = {
    failed: { solid: "M1.5 1.5h11v11h-11z", cut: "M4.5 4.5l5 5m0-5l-5 5" },
    error: { solid: "M7 1.2L13.2 12.5H.8z", cut: "M7 5v3m0 2.6v.1" },
    flaky: { solid: "M7 1.5L1.5 7L7 12.5z", line: "M7 1.5L12.5 7L7 12.5" },
    missing: { line: "M2 5V2h3m4 0h3v3m0 4v3H9m-4 0H2V9" },
    unchecked: { line: "M4.3 4.6a2.7 2.7 0 1 1 4.1 2.3C7.5 7.4 7 7.9 7 9m0 3v.2" },
    skipped: { line: "M3 7h8" },
    shown: { solid: DISC },
    hidden: { line: DISC },
    clean: { line: "M3 7.5l3 3l5-7" },
};

const VERDICT_MARKS = { good: "clean", warning: "error", bad: "failed" };

// Marks are silent: whoever places one also says its state in words. Without a state it is a gap.
function mark(state) {
    const shape = MARKS[state] ?? {};
    return svg("svg",
        { class: "mark", "data-state": state, viewBox: "0 0 14 14", "aria-hidden": true },
        ["solid", "line", "cut"].map((part) =>
            part in shape && svg("path", { class: part, d: shape[part] })));
}
