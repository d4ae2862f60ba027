// Arranging a timeline in columns. It has no clock, so the only order is each rank's own, and
// counterparts share a column wherever that order allows.

// In a deadlock, what a rank has queued behind the operation that holds it up only distracts. That
// is the blamed one, or else the first of those at its end that are all pending.
function withoutBacklog(timeline) {
    if (timeline.waits.length === 0) return timeline;
    const ranks = timeline.ranks.map((rank) => {
        const { operations, later } = rank;
        const blamed = operations.findLastIndex((operation) => operation.blamed);
        const stuck = blamed >= 0 ? blamed : operations.findLastIndex((op) => !op.pending) + 1;
        const kept = operations.slice(0, stuck + 1);
        return { ...rank, operations: kept, later: later + operations.length - kept.length };
    });
    return { ...timeline, ranks };
}

// Returns the nodes by row, by column and by meeting. A node is an operation with its `row`,
// `column` and `meeting`; a meeting is the array of nodes that are counterparts, top to bottom.
function arrange(timeline, isMismatch) {
    const rows = timeline.ranks.map((rank, row) =>
        rank.operations.map((operation) => ({ ...operation, row })));
    const meetings = groupsOf(rows.flat(), (node) =>
        isMismatch && node.blamed ? "mismatch" : (node.meets ?? node));
    for (const meeting of meetings) for (const node of meeting) node.meeting = meeting;

    const isStuck = (node) => node.pending && node === rows[node.row].at(-1);
    const goesLate = (node) => node.meeting.some((other) => other.blamed || isStuck(other));
    const queues = rows.map((nodes) => [...nodes]);
    const columns = [];
    while (queues.some((queue) => queue.length > 0)) {
        const nodes = nextColumn(queues.map((queue) => queue[0]), goesLate);
        for (const node of nodes) queues[node.row].shift().column = columns.length;
        columns.push(nodes);
    }
    return { rows, columns, meetings };
}

// Chooses at least one of the heads, which are each row's first node without a column.
function nextColumn(heads, goesLate) {
    const free = heads.filter((node) => node && mayGo(node, heads));
    // Holding back what went wrong lines it up across the ranks.
    const early = free.filter((node) => !goesLate(node));
    return early.length > 0 ? early : free;
}

// A head waits until its counterparts are heads too. Where the ranks' orders cross, that wait
// would be circular, so those on the circle go without their counterparts, and sends go first.
function mayGo(head, heads) {
    const blockerOf = (node) =>
        node.meeting.find((other) => other.column === undefined && heads[other.row] !== other);
    const path = [];
    let node = head;
    while (!path.includes(node)) {
        const blocker = blockerOf(node);
        if (!blocker) return node === head;
        path.push(node);
        node = heads[blocker.row];
    }
    return node === head && (head.op === "send" || path.every(({ op }) => op !== "send"));
}

// Gives each node of a column a `track`, so that meetings whose rows overlap lie side by side.
// Returns the number of tracks.
function assignTracks(column) {
    const lastRows = [];
    const inOrder = [...column].sort((a, b) => a.meeting[0].row - b.meeting[0].row);
    for (const [meeting, nodes] of groupBy(inOrder, (node) => node.meeting)) {
        const free = lastRows.findIndex((row) => row < meeting[0].row);
        const track = free < 0 ? lastRows.length : free;
        lastRows[track] = meeting.at(-1).row;
        for (const node of nodes) node.track = track;
    }
    return lastRows.length;
}
