// The diagnosis, as harness/cli/diagnosis_page.c gives it:
//
//   verdict    {state, kind, is_cycle, message}; without a finding it has no kind
//   read       {inputs, input_count, ranks, operations}; only the first inputs are named
//   classes    [{role, distance, waits_for_suspects, ranks, groups, awaits, evidence}], as in
//              rk_rank_class; a distance of `farthest` stands for that many waits or more
//   groups     [[name or null, purpose, members, whether those are only the ones seen to use it]]
//   world, has_group_ranks, farthest, unseen, next_time
//
// Lists of ranks, groups and classes come as runs. A run is a number, or [first, length, stride].

const diagnosis = JSON.parse(byId("data").textContent);

const asRun = (run) => (Array.isArray(run) ? run : [run, 1, 1]);
const expand = (runs) => runs.map(asRun).flatMap(([first, length, stride]) =>
    Array.from({ length }, (_, i) => first + i * stride));

// How ranks are drawn, the most telling first. It is their role, but waiting has two.
const LOOKS = {
    suspect: "suspected",
    direct: "waiting",
    indirect: "waiting through others",
    open: "in an open operation",
    unknown: "not known",
    idle: "idle",
};

const LOOK_NAMES = Object.keys(LOOKS);

const isSuspect = (alike) => alike.role === "suspect";

function lookOf({ role, distance }) {
    if (role !== "waiting") return role;
    return distance > 1 ? "indirect" : "direct";
}

const groups = diagnosis.groups.map(([name, purpose, runs, isInferred]) =>
    ({ name, purpose, isInferred, members: expand(runs), isInvolved: false }));

const rankClasses = diagnosis.classes.map((alike) => ({
    ...alike,
    ranks: expand(alike.ranks),
    groups: expand(alike.groups).map((index) => groups[index]),
}));

const classOfRank = new Array(diagnosis.world);
for (const alike of rankClasses) {
    alike.awaits = expand(alike.awaits).map((index) => rankClasses[index]);
    for (const rank of alike.ranks) classOfRank[rank] = alike;
    for (const group of alike.groups) group.isInvolved = true;
}

// With no suspect in a cycle, its chains have no end, and all their distances are 0. They are
// measured from the cycle instead.
function measureFromCycles() {
    const endless = rankClasses.filter(({ distance, awaits }) => distance === 0 && awaits.length);
    for (const alike of endless) {
        const reached = new Set(alike.awaits);
        for (const other of reached) other.awaits.forEach((next) => reached.add(next));
        alike.isInCycle = reached.has(alike);
    }
    const measured = new Set(endless.filter(({ isInCycle }) => isInCycle));
    for (const nearer of measured)
        for (const alike of endless) {
            if (measured.has(alike) || isSuspect(alike) || !alike.awaits.includes(nearer)) continue;
            alike.distance = Math.min(nearer.distance + 1, diagnosis.farthest);
            measured.add(alike);
        }
}

if (diagnosis.verdict.is_cycle) measureFromCycles();
for (const alike of rankClasses) alike.look = lookOf(alike);

const lookOfRank = (rank) => classOfRank[rank]?.look ?? "unknown";
const ranksOf = (some) => some.flatMap((alike) => alike.ranks).sort((a, b) => a - b);

const suspectClasses = rankClasses.filter(isSuspect);
const suspects = ranksOf(suspectClasses);

// [look, how many of the ranks have it], for the looks that occur.
function countLooks(ranks) {
    const counts = new Map(LOOK_NAMES.map((look) => [look, 0]));
    for (const look of ranks.map(lookOfRank)) counts.set(look, counts.get(look) + 1);
    return [...counts].filter(([, amount]) => amount > 0);
}
