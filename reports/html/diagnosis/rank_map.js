// Every rank in order, as a cell. The cells of one look are a single path, so a large world has no
// more elements than a small one.

const MOST_NUMBERED_RANKS = 128;
const MOST_MAP_ROWS = 64;
const BLOCK = 8; // cells between gaps, as a host usually has as many GPUs
const BLOCK_GAP = 0.5; // of a cell

const powerOfTwoBelow = (value) => 2 ** Math.floor(Math.log2(Math.max(value, 1)));

// Rows hold a power of two of cells, so that the ranks of strided groups line up. Where the world
// is too large for a cell per rank, a cell stands for several.
function mapLayout(width) {
    const { world } = diagnosis;
    const isNumbered = world <= MOST_NUMBERED_RANKS;
    const margin = isNumbered ? 0 : 14 + 7 * String(world).length;
    const smallest = isNumbered ? 32 : world <= 1024 ? 9 : 4;
    const room = (width - margin) / (1 + BLOCK_GAP / BLOCK);
    const columns = Math.min(powerOfTwoBelow(room / smallest), world <= 1024 ? 64 : 256);
    const pitch = Math.max(Math.min(Math.floor(room / columns), 36), smallest);
    const gap = Math.floor(pitch * BLOCK_GAP);
    const ranksPerCell = 2 ** Math.max(Math.ceil(Math.log2(world / columns / MOST_MAP_ROWS)), 0);
    const cells = Math.ceil(world / ranksPerCell);
    const size = pitch - (isNumbered ? 4 : pitch > 12 ? 3 : 1);
    const cornerOf = (cell) => [
        margin + 1 + (cell % columns) * pitch + Math.floor((cell % columns) / BLOCK) * gap,
        4 + Math.floor(cell / columns) * pitch,
    ];
    return { isNumbered, margin, columns, pitch, size, ranksPerCell, cells, cornerOf };
}

// A cell shows the most telling of its ranks.
function rankOfCell({ ranksPerCell }, cell) {
    const order = (rank) => LOOK_NAMES.indexOf(lookOfRank(rank));
    const end = Math.min((cell + 1) * ranksPerCell, diagnosis.world);
    let shown = cell * ranksPerCell;
    for (let rank = shown + 1; rank < end; rank++) if (order(rank) < order(shown)) shown = rank;
    return shown;
}

function cellAt(layout, x, y) {
    const first = Math.floor((y - layout.cornerOf(0)[1]) / layout.pitch) * layout.columns;
    for (let cell = Math.min(first + layout.columns, layout.cells) - 1; cell >= first; cell--) {
        const [left] = layout.cornerOf(cell);
        if (left <= x) return cell >= 0 && x < left + layout.pitch ? cell : null;
    }
    return null;
}

function square({ cornerOf, size }, cell, outset = 0) {
    const [x, y] = cornerOf(cell);
    const side = size + 2 * outset;
    return `M${x - outset} ${y - outset}h${side}v${side}h${-side}z`;
}

function rowLabels({ columns, pitch, size, cells, ranksPerCell, cornerOf, margin }) {
    const step = columns * 2 ** Math.max(Math.ceil(Math.log2(16 / pitch)), 0);
    return Array.from({ length: Math.ceil(cells / step) }, (_, i) =>
        svg("text", { class: "row", x: margin - 8, y: cornerOf(i * step)[1] + size / 2 },
            i * step * ranksPerCell));
}

function rankLabels({ cells, cornerOf, size }) {
    return Array.from({ length: cells }, (_, rank) => {
        const [x, y] = cornerOf(rank).map((corner) => corner + size / 2);
        return svg("text", { "data-look": lookOfRank(rank), x, y }, rank);
    });
}

function drawMap(layout, choose) {
    const cellsOf = new Map(LOOK_NAMES.toReversed().map((look) => [look, []]));
    for (let cell = 0; cell < layout.cells; cell++)
        cellsOf.get(lookOfRank(rankOfCell(layout, cell))).push(cell);
    const squares = (cells, outset) => cells.map((cell) => square(layout, cell, outset)).join("");
    const onclick = ({ currentTarget, clientX, clientY }) => {
        const { left, top } = currentTarget.getBoundingClientRect();
        const cell = cellAt(layout, clientX - left, clientY - top);
        if (cell !== null) choose(rankOfCell(layout, cell));
    };
    const rings = svg("path", { class: "ring", d: squares(cellsOf.get("suspect"), 2.5) });
    const height = layout.cornerOf(layout.cells - 1)[1] + layout.pitch + 3;
    return svg("svg", { height, onclick, role: "img", "aria-labelledby": "legend" },
        [...cellsOf].map(([look, cells]) =>
            cells.length > 0 && svg("path", { "data-look": look, d: squares(cells, -0.5) })),
        layout.isNumbered ? rankLabels(layout) : [rings, rowLabels(layout)],
        svg("path", { class: "chosen" }));
}

function describeRank(rank) {
    const alike = classOfRank[rank];
    const own = groups.filter(({ members }) => members.includes(rank));
    return [
        html("p", { class: "who" }, swatch(alike.look), html("b", {}, `Rank ${rank}`),
            muted(LOOKS[alike.look])),
        html("div", {},
            html("p", {}, evidenceOfRank(rank)),
            own.length > 0 && aside(`A member of ${own.map(groupPhrase).join(", ")}.`)),
    ];
}

function renderRanks() {
    const { world } = diagnosis;
    if (world === 0) return;
    const map = html("div", { id: "map" });
    const scale = muted();
    const chosen = html("div", { id: "chosen", role: "status" });
    const field = html("input", { type: "number", min: 0, max: world - 1, oninput: showChosen });
    let layout;

    function showChosen() {
        const rank = field.valueAsNumber;
        const exists = rank in classOfRank;
        fill(chosen, exists && describeRank(rank));
        map.querySelector(".chosen").setAttribute("d",
            exists ? square(layout, Math.floor(rank / layout.ranksPerCell), 1.5) : "");
    }

    function choose(rank) {
        field.value = rank;
        showChosen();
    }

    function redraw() {
        layout = mapLayout(map.clientWidth);
        fill(map, drawMap(layout, choose));
        fill(scale, layout.ranksPerCell > 1 && `A cell stands for ${layout.ranksPerCell} ranks.`);
        showChosen();
    }

    const others = rankClasses.filter((alike) => !isInGraph(alike) && !isSuspect(alike));
    fill(byId("ranks"),
        html("h2", {}, "Ranks"),
        html("div", { class: "key" },
            html("p", { id: "legend" }, countLooks([...classOfRank.keys()]).map((counted) =>
                html("span", { class: "who" }, swatch(counted[0]), countedLook(counted)))),
            scale,
            html("label", { class: "aside" }, "Look up rank ", field)),
        map,
        chosen,
        others.length > 0 && evidenceList(others));
    redraw();
    addEventListener("resize", redraw);
}
