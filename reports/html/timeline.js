// Drawing a timeline: a lane for each rank, a dot for each operation, a line between counterparts,
// and at the lanes' ends an arrow for each wait, so that a deadlock closes into a ring.

// In pixels. `letter` is the advance of the labels' monospace font.
const LANE = { height: 52, letter: 6.7, track: 12, gap: 22, dot: 4, end: 10, ring: 26 };

const laneY = (row) => (row + 0.5) * LANE.height;
const placeOf = (operation) => `${operation.group} #${operation.sequence}`;
const omitted = (amount, side) => (amount > 0 ? `+${amount} ${side}` : "");
const lettersWide = (...texts) => Math.max(...texts.map((text) => text.length)) * LANE.letter;

// The peer moves to the second line, which keeps columns narrow.
function linesOf(operation) {
    const [call, ...peer] = operation.label.split(/ (?=from |to )/);
    return [call, [placeOf(operation), ...peer].join(" ")];
}

function timelineFigure(timeline, isMismatch) {
    const { rows, columns, meetings } = arrange(timeline, isMismatch);
    const indent = lettersWide(...timeline.ranks.map(({ earlier }) => omitted(earlier, "before")));
    const ring = timeline.waits.length > 0 ? LANE.ring : 0;
    const endX = placeColumns(columns, LANE.gap + indent) + Math.max(ring, LANE.end);
    const wordX = endX + ring + LANE.end + 6;
    const words = timeline.ranks.flatMap(({ ending, later }) => [ending, omitted(later, "after")]);
    const width = wordX + lettersWide(...words);

    const drawing = svg("svg", { width, height: rows.length * LANE.height, "aria-hidden": true },
        timeline.ranks.map((rank, row) => drawLane(rank, laneY(row), endX, wordX)),
        rows.flatMap(batchesOf).map(drawBatch),
        meetings.map(drawMeeting),
        rows.flat().map(drawOperation),
        isMismatch && drawDisagreements(rows.flat().filter((node) => node.blamed)),
        drawWaits(timeline, endX));
    return html("figure", { class: "timeline" },
        html("div", { class: "ranks", "aria-hidden": true, style: `line-height: ${LANE.height}px` },
            timeline.ranks.map(({ rank }) => html("div", {}, `rank ${rank}`))),
        html("div", { class: "lanes", tabindex: 0, role: "group", "aria-label": "Timeline" },
            drawing, timelineInWords(timeline)),
        html("figcaption", { class: "aside" }, timelineKey(timeline, rows)));
}

// Gives each node its dot's `x` and `y`, and its label's `textX` and `width`. Returns the next x.
function placeColumns(columns, left) {
    return columns.reduce((x, nodes) => {
        const textX = x + assignTracks(nodes) * LANE.track + 4;
        const width = lettersWide(...nodes.flatMap(linesOf));
        for (const node of nodes) {
            const dot = { x: x + node.track * LANE.track, y: laneY(node.row) };
            Object.assign(node, dot, { textX, width });
        }
        return textX + width + LANE.gap;
    }, left);
}

function drawLane({ rank, ending, earlier, later }, y, endX, wordX) {
    return svg("g", { class: "lane", "data-ending": ending },
        svg("path", { d: `M0 ${y}H${endX}` }),
        svg("text", { class: "caption", x: LANE.gap / 2, y: y - 5 }, omitted(earlier, "before")),
        svg("circle", { cx: endX, cy: y, r: LANE.end }),
        svg("text", { class: "rank", x: endX, y }, rank),
        svg("text", { class: "ending", x: wordX, y }, ending),
        svg("text", { class: "caption", x: wordX, y: y + 17 }, omitted(later, "after")));
}

function batchesOf(nodes) {
    return groupsOf(nodes, (node) => node.entry).filter((batch) => batch.length > 1);
}

function drawBatch(nodes) {
    return svg("path", { class: "batch", d: `M${nodes[0].x} ${nodes[0].y}H${nodes.at(-1).x}` });
}

// Between columns it runs along the border of a lane, where no label is.
function connector(from, to, shortBy) {
    const down = Math.sign(to.y - from.y);
    const border = to.y - down * (LANE.height / 2 - 2);
    return `M${from.x} ${from.y}V${border}H${to.x}V${to.y - down * shortBy}`;
}

function arrowhead(x, y, radians) {
    const transform = `translate(${x} ${y}) rotate(${(radians * 180) / Math.PI})`;
    return svg("path", { class: "head", d: "M0 0l-8 -3.5v7z", transform });
}

function drawMeeting(nodes) {
    if (nodes.length < 2) return null;
    const send = nodes.find((node) => node.op === "send");
    const receive = nodes.find((node) => node.op === "receive");
    const flags = {
        meeting: true,
        message: send && receive,
        pending: nodes.some((node) => node.pending),
        blamed: nodes.every((node) => node.blamed),
    };
    if (!flags.message) {
        const d = nodes.slice(1).map((node, i) => connector(nodes[i], node, 0)).join("");
        return svg("g", { class: classes(flags) }, svg("path", { d }));
    }
    const down = Math.sign(receive.y - send.y);
    return svg("g", { class: classes(flags) },
        svg("path", { d: connector(send, receive, LANE.dot + 4) }),
        arrowhead(receive.x, receive.y - down * (LANE.dot + 1), (down * Math.PI) / 2));
}

function drawOperation(node) {
    const { x, y, textX, width, pending, blamed } = node;
    const [call, caption] = linesOf(node);
    return svg("g", { class: classes({ operation: true, pending, blamed }) },
        svg("title", {}, operationInWords(node)),
        blamed && svg("rect", { x: textX - 6, y: y - 19, width: width + 12, height: 38, rx: 3 }),
        svg("circle", { cx: x, cy: y, r: LANE.dot }),
        svg("text", { class: "label", x: textX, y: y - 5 }, call),
        svg("text", { class: "caption", x: textX, y: y + 13 }, caption));
}

// A sign on the line between each two neighbours that disagree.
function drawDisagreements(nodes) {
    return nodes.slice(1).map((node, i) => {
        const y = node.y - LANE.height / 2;
        return node.label !== nodes[i].label &&
            svg("g", { class: "unequal", transform: `translate(${node.x} ${y})` },
                svg("circle", { r: 9 }),
                svg("path", { d: "M-4.5 -2h9M-4.5 2h9M2.5 -5.5l-5 11" }));
    });
}

// Downward waits bow to the right and upward ones to the left, so a cycle turns clockwise.
function drawWaits({ ranks, waits, is_cycle: isCycle }, x) {
    const rowOf = (rank) => ranks.findIndex((lane) => lane.rank === rank);
    return waits
        .map((pair) => pair.map(rowOf))
        .filter(([from, to]) => from >= 0 && to >= 0 && from !== to)
        .map(([from, to]) => {
            const side = Math.sign(to - from);
            const near = x + side * (LANE.end + 2);
            const far = near + side * LANE.ring * (Math.abs(to - from) > 1 ? 1.2 : 0.9);
            const [y1, y2] = [laneY(from) + side * 4, laneY(to) - side * 4];
            const d = `M${near} ${y1}C${far} ${y1 + side * 8} ${far} ${y2 - side * 12} ` +
                `${near + side * 4} ${y2 - side * 2}`;
            return svg("g", { class: classes({ wait: true, cycle: isCycle }) },
                svg("path", { d }),
                arrowhead(near, y2, Math.atan2(side * 12, near - far)));
        });
}

function operationInWords(operation) {
    const { label, step, at, pending } = operation;
    return phrases(label, placeOf(operation), `step ${step}`, at, pending && "never ended");
}

function timelineInWords({ ranks }) {
    return html("ul", { class: "spoken" }, ranks.map(({ rank, ending, operations }) =>
        html("li", {}, `Rank ${rank}, ${ending}`,
            html("ol", {}, operations.map(operationInWords).map((text) => html("li", {}, text))))));
}

function timelineKey({ world, ranks, waits, is_cycle: isCycle }, rows) {
    const chain = waits.length > 0 && [waits[0][0], ...waits.map(([, awaited]) => awaited)];
    if (isCycle && chain.at(-1) !== chain[0]) chain.push("…", chain[0]); // a long one is cut short
    return [
        chain && html("b", {}, `The ${isCycle ? "cycle" : "chain"}: rank ${chain.join(" → ")}. `),
        "In order, not to scale.",
        rows.flat().some((node) => node.pending) && " A hollow dot never ended.",
        rows.some((nodes) => batchesOf(nodes).length > 0) && " A thick line is one batch.",
        ranks.length < world && ` ${ranks.length} of ${number(world)} ranks are drawn.`,
    ];
}

// The finding is at the right end, unless ranks went on after it.
function scrollToBlame(container) {
    const lanes = container.querySelector(".lanes");
    const blamed = lanes?.querySelector(".operation.blamed");
    if (lanes) lanes.scrollLeft = blamed ? blamed.getBBox().x - LANE.gap / 2 : lanes.scrollWidth;
}
