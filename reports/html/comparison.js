// What `rankle compare` measured: error over tolerance by step, with a line for each module.

const PLOT = { height: 250, top: 22, bottom: 222 }; // in pixels; x is in percent
const UNBOUNDED = 1e12;

function comparisonsSection() {
    const cells = report.cells.filter((cell) => cell.comparison);
    if (cells.length === 0) return null;
    const row = (cell) => [cellLinks([cell]), comparisonFigure(cell.comparison)];
    return disclosure({ id: "comparisons", open: true }, "Comparisons", cells.length,
        cappedList({ class: "cases" }, cells, row, { first: 2, step: 5 }));
}

function comparisonPart({ comparison }) {
    if (comparison === null) return aside("This page has no room for the cell's plot.");
    return comparison && comparisonFigure(comparison);
}

const ratioText = (ratio) =>
    ratio >= UNBOUNDED ? "∞" : ratio >= 1e4 || (ratio > 0 && ratio < 1e-3)
        ? ratio.toExponential(1) : String(rounded(ratio));

// The one that parted first leads. The others follow by when they pass 1, and then by size.
function plottedLines({ steps = [], series = [], first }) {
    const lines = series.map(({ module, what, ratios = [] }, index) => {
        const points = steps.map((step, i) => ({ step, ratio: ratios[i] }));
        const known = points.filter(({ ratio }) => Number.isFinite(ratio));
        const isFirst = first?.series === index;
        return {
            name: `${module} ${what}`.trim(), module, what, points, known, isFirst,
            largest: Math.max(...known.map(({ ratio }) => ratio)),
            partsAt: isFirst ? first.step : known.find(({ ratio }) => ratio > 1)?.step,
        };
    });
    const when = (line) => line.partsAt ?? Number.MAX_SAFE_INTEGER;
    return lines.filter(({ known }) => known.length > 0)
        .sort((a, b) => b.isFirst - a.isFirst || when(a) - when(b) || b.largest - a.largest);
}

// Whole decades around 1. A log scale has no place for 0 or ∞, so each gets a row past its end.
function ratioAxis(lines) {
    const ratios = lines.flatMap(({ known }) => known.map(({ ratio }) => ratio));
    const powers = ratios.filter((ratio) => ratio > 0 && ratio < UNBOUNDED).map(Math.log10);
    const least = Math.max(-12, Math.floor(Math.min(-1, ...powers)));
    const most = Math.ceil(Math.max(1, ...powers));
    const stride = Math.ceil((most - least) / 7);
    const [low, high] = [Math.floor(least / stride) * stride, Math.ceil(most / stride) * stride];
    const hasZero = ratios.some((ratio) => ratio <= 0);
    const hasUnbounded = ratios.some((ratio) => ratio >= UNBOUNDED);
    const [floor, ceiling] = [low - hasZero * stride, high + hasUnbounded * stride];
    const yOf = (power) =>
        PLOT.bottom - ((PLOT.bottom - PLOT.top) * (power - floor)) / (ceiling - floor);
    const ticks = [];
    for (let power = floor; power <= ceiling; power += stride) {
        const plain = Math.abs(power) <= 2 ? String(Number(`1e${power}`)) : `1e${power}`;
        const text = power < low ? "0" : power > high ? "∞" : plain;
        ticks.push({ y: yOf(power), text, isOne: power === 0 });
    }
    const powerOf = (ratio) =>
        ratio >= UNBOUNDED ? ceiling : ratio <= 0 ? floor : Math.max(low, Math.log10(ratio));
    return { ticks, y: (ratio) => yOf(powerOf(ratio)) };
}

function stepAxis(steps) {
    const [first, last] = [Math.min(...steps), Math.max(...steps)];
    const unit = 10 ** Math.floor(Math.log10(Math.max(1, (last - first) / 8)));
    const stride = unit * [1, 2, 5, 10].find((n) => (last - first) / (n * unit) <= 8);
    const ticks = [];
    for (let step = Math.ceil(first / stride) * stride; step <= last; step += stride)
        ticks.push(step);
    return { ticks, x: (step) => (last > first ? 2 + (96 * (step - first)) / (last - first) : 50) };
}

// A step that was not compared breaks the line, and a point that stands alone is a dot.
function lineShape({ points, name }, { x }, { y }) {
    const has = (i) => Number.isFinite(points[i]?.ratio);
    const at = ({ step, ratio }) => `${x(step).toFixed(2)} ${y(ratio).toFixed(1)}`;
    const path = points.map((point, i) => (has(i) ? (has(i - 1) ? "L" : "M") + at(point) : ""));
    const dots = points.filter((_, i) => has(i) && !has(i - 1) && !has(i + 1));
    return [
        svg("title", {}, name),
        svg("path", { d: path.join("") }),
        dots.length > 0 &&
            svg("path", { class: "dots", d: dots.map((point) => `M${at(point)}h0`).join("") }),
    ];
}

function partingMarker(line, steps, ratios) {
    const point = line.known.find(({ step }) => step === line.partsAt);
    const x = steps.x(line.partsAt);
    const anchor = x < 15 ? "start" : x > 85 ? "end" : "middle";
    return svg("g", { class: "parting", "text-anchor": anchor },
        svg("line", { x1: `${x}%`, x2: `${x}%`, y1: PLOT.top - 6, y2: PLOT.bottom }),
        point && svg("circle", { cx: `${x}%`, cy: ratios.y(point.ratio), r: 4.5 }),
        svg("text", { x: `${x}%`, y: PLOT.top - 11 }, "first parting"));
}

function plotOf(lines, allSteps, summary) {
    const [steps, ratios] = [stepAxis(allSteps), ratioAxis(lines)];
    const shapes = lines.map((line) => svg("g",
        { class: classes({ first: line.isFirst, parts: line.partsAt !== undefined }) },
        lineShape(line, steps, ratios)));
    const stretched = { viewBox: `0 0 100 ${PLOT.height}`, preserveAspectRatio: "none" };
    const attributes = { class: "plot", height: PLOT.height, role: "img", "aria-label": summary };
    const plot = svg("svg", attributes,
        ratios.ticks.map(({ y, text, isOne }) => svg("g", { class: isOne ? "tolerance" : "tick" },
            svg("line", { x2: "100%", y1: y, y2: y }),
            svg("text", { x: -6, y: y + 4, "text-anchor": "end" }, text))),
        svg("text", { x: -6, y: PLOT.height - 8, "text-anchor": "end" }, "step"),
        steps.ticks.map((step) => svg("text",
            { x: `${steps.x(step)}%`, y: PLOT.height - 8, "text-anchor": "middle" }, step)),
        svg("svg", { class: "lines", ...stretched }, [...shapes].reverse()),
        lines[0].isFirst && partingMarker(lines[0], steps, ratios));
    return { plot, shapes };
}

// Pointing at a row, or moving the focus to it, brings its line forward.
function legendRow(line, shape) {
    const choose = (isChosen) => () => shape.classList.toggle("chosen", isChosen);
    const attributes = {
        class: shape.getAttribute("class"), tabindex: 0,
        onpointerenter: choose(true), onpointerleave: choose(false),
        onfocus: choose(true), onblur: choose(false),
    };
    const verb = line.isFirst ? "parts" : "passes 1";
    return html("div", attributes,
        html("span", {}, code(line.module), " ", muted(line.what)),
        muted(phrases(line.partsAt !== undefined && `${verb} in step ${line.partsAt}`,
            `at most ${ratioText(line.largest)}`)));
}

function comparisonFigure(comparison) {
    const lines = plottedLines(comparison);
    const commands = html("dl", {}, (comparison.commands ?? []).map((command, i) =>
        [html("dt", {}, i ? "against" : "compares"), html("dd", {}, code(command))]));
    if (lines.length === 0)
        return html("figure", { class: "comparison" }, commands, aside("Nothing was compared."));
    const summary = lines[0].isFirst
        ? `The runs first part in step ${lines[0].partsAt}, at ${lines[0].name}.`
        : "The runs do not part in what was compared.";
    const { plot, shapes } = plotOf(lines, comparison.steps, summary);
    return html("figure", { class: "comparison" },
        commands,
        html("figcaption", {}, html("b", {}, summary), " ",
            muted("Error over tolerance, on a log scale. Up to 1, rounding explains it.")),
        plot,
        cappedList({ class: "modules" }, lines,
            (line) => legendRow(line, shapes[lines.indexOf(line)]), { first: 6, noun: "lines" }));
}
