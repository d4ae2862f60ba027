// Where and how the runs were made.

const RUN_FACTS = {
    started: (run) => moment(run.started_at),
    command: (run) => run.command,
    hosts: (run) => run.hosts,
    cells: (run) =>
        phrases(
            `${number(run.planned)} planned`,
            ...["passed", "failed", "errors", "skipped", "flaky"].map((field) =>
                run[field] > 0 && `${number(run[field])} ${field}`),
            !run.complete && "incomplete"),
};

// The packages of a case that only one of the runs has are no difference.
const factDiffers = ({ name, value, baseline }) =>
    report.baseline !== null && value !== baseline &&
    !(name.startsWith("packages:") && (value === null || baseline === null));

function factTable(facts) {
    const { run, baseline } = report;
    const headings = [spoken("Fact"), baseline && `Baseline, run ${baseline.id}`, `Run ${run.id}`];
    const rows = facts.map((fact) => [
        fact.name,
        ...(baseline ? [fact.baseline ?? "—"] : []),
        fact.isMarked ? html("mark", {}, fact.value ?? "—") : (fact.value ?? "—"),
    ]);
    return table({ class: "facts" }, headings.filter(Boolean), rows);
}

// These stand among the changes, since an upgrade is the first suspect of a regression.
function environmentChanges() {
    const facts = report.environment.filter(factDiffers);
    return facts.length > 0 &&
        disclosure({ id: "differences", open: true }, "Environment differences", facts.length,
            factTable(facts));
}

function renderEnvironment() {
    const { run, baseline, environment } = report;
    const ofRuns = Object.entries(RUN_FACTS).map(([name, read]) =>
        ({ name, value: read(run), baseline: baseline && read(baseline) }));
    const ofMachines = environment.map((fact) => ({ ...fact, isMarked: factDiffers(fact) }));
    byId("environment").append(factTable([...ofRuns, ...ofMachines]));
}
