// Arranging a timeline in columns. It has no clock, so the only order is each rank's own, and
// counterparts share a column wherever that order allows.

// Returns the nodes by row, by column and by meeting. A node is an operation with its `row`,
// `column` and `meeting`; a meeting is the array of nodes that are counterparts, top to bottom.
function arrange(timeline, isMismatch) {
    const rows = timeline.ranks.map((rank, row) =>
        rank.operations.map((operation) => ({ ...operation, row })));
    const meetings = groupsOf(rows.flat(), (node) =>
        isMismatch && node.blamed ? "mismatch" : (node.meets ?? node));
    for (const meeting of meetings) for (const node of meeting) node.meeting = meeting;

    const queues = rows.map((nodes) => [...nodes]);
    const columns = [];
    while (queues.some((queue) => queue.length > 0)) {
        const nodes = nextColumn(queues.map((queue) => queue[0]));
        for (const node of nodes) queues[node.row].shift().column = columns.length;
        columns.push(nodes);
    }
    return { rows, columns, meetings };
}

// Chooses at least one of the heads, which are each row's first node without a column.
function nextColumn(heads) {
    const free = heads.filter((node) => node && mayGo(node, heads));
    // What is to blame goes as late as it can, which lines it up across the ranks.
    const blameless = free.filter((node) => !node.meeting.some((other) => other.blamed));
    return blameless.length > 0 ? blameless : free;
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
