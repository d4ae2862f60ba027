// The report's data, and the groupings of it that the views share.

const report = JSON.parse(document.getElementById("data").textContent);

// A map from each key to its items, both in the order of first appearance.
function groupBy(items, keyOf) {
    const groups = new Map();
    for (const item of items) {
        const key = keyOf(item);
        if (groups.has(key)) groups.get(key).push(item);
        else groups.set(key, [item]);
    }
    return groups;
}

const groupsOf = (items, keyOf) => [...groupBy(items, keyOf).values()];
const distinct = (items, keyOf) => [...new Set(items.map(keyOf))];

const caseOf = (cell) => (Object.hasOwn(report.cases, cell.case) ? report.cases[cell.case] : {});
const familyOf = (cell) => caseOf(cell).family || "other";
const platformOf = (cell) => `${cell.backend}/${cell.device}`;
const findingOf = (outcome) => report.findings[outcome?.finding];
const warningsOf = (outcome) => report.warnings[outcome?.warnings] ?? [];
const coverageOf = (outcome) => report.coverages[outcome?.coverage];
const timelineOf = (outcome) => report.timelines[outcome?.timeline];
const seriesOf = (cell) => report.series[cell.series];

const IS_ON_INSTALLED = report.installed.length > 0;
const VARIANTS = IS_ON_INSTALLED ? ["installed"] : ["faulty", "fixed"];
const PLATFORMS = distinct(report.cells, platformOf);
const HAS_SEEDS = distinct(report.cells, (cell) => cell.seed).length > 1;

// "faulty", or "faulty · mpi/cpu" in a run that has a choice.
const seriesName = (cell) => phrases(cell.variant, PLATFORMS.length > 1 && platformOf(cell));

const cellsOf = (section) => section.cells.map((index) => report.cells[index]);
const CHANGED_CELLS =
    new Set(report.sections.filter(({ kind }) => kind !== "still_failing").flatMap(cellsOf));
const REGRESSED_CELLS =
    new Set(report.sections.filter((section) => section.is_regression).flatMap(cellsOf));

// The cells that one entry of the grid stands for.
function siblingsOf(cell) {
    return report.cells
        .filter((other) => other.case === cell.case && other.topology === cell.topology)
        .sort((a, b) => VARIANTS.indexOf(a.variant) - VARIANTS.indexOf(b.variant));
}
