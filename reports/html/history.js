// A series' timing: its verdict, and its median in each recent run on like hardware.

const CHART = { height: 96, top: 20, bottom: 76, left: 1, span: 98 }; // x in percent, y in pixels

function timingPart(cell) {
    const series = seriesOf(cell);
    const points = (series?.history ?? [])
        .map((seconds, i) => ({ seconds, run: report.history_runs[i] }))
        .filter((point) => point.seconds !== null);
    const { seconds, samples, state } = cell.now ?? {};
    const hasRun = seconds > 0 && state !== "skipped";
    if (!hasRun && points.length === 0) return null;
    const basis = samples > 1 ? `, as the median of ${samples} samples` : "";
    return [
        hasRun && html("p", {}, `This cell took ${duration(seconds)}${basis}.`),
        series?.verdict && timingVerdict(series),
        points.length > 1 ? historyChart(points) : aside("No history on like hardware yet."),
    ];
}

function timingVerdict(series) {
    const word = {
        slower: "Slower than",
        faster: "Faster than",
        same: "No different from",
        inconclusive: "Perhaps different from",
    };
    return html("p", { class: series.verdict },
        `${word[series.verdict]} run ${report.baseline.id}: ${timingChange(series)}.`);
}

// The axis starts at zero, so that noise looks like noise.
function historyChart(points) {
    const most = Math.max(...points.map((point) => point.seconds));
    const placed = points.map((point, i) => ({
        ...point,
        x: `${CHART.left + (CHART.span * i) / (points.length - 1)}%`,
        y: CHART.bottom - (CHART.bottom - CHART.top) * (point.seconds / most || 0),
        text: `run ${point.run.id}: ${duration(point.seconds)}`,
    }));
    const attributes = {
        class: "history",
        height: CHART.height,
        role: "img",
        "aria-label": `Median time in ${placed.map((point) => point.text).join(", ")}`,
    };
    return svg("svg", attributes,
        svg("line", { class: "axis", x2: "100%", y1: CHART.bottom, y2: CHART.bottom }),
        placed.slice(1).map(({ x, y }, i) =>
            svg("line", { x1: placed[i].x, y1: placed[i].y, x2: x, y2: y })),
        placed.map(({ x, y, run, text }) =>
            svg("circle", { cx: x, cy: y, r: 3.5, class: run.id === report.run.id && "now" },
                svg("title", {}, `${text}, ${moment(run.started_at)}`))),
        Object.entries({ start: placed[0], end: placed.at(-1) }).map(([anchor, point]) =>
            svg("g", { "text-anchor": anchor },
                svg("text", { x: point.x, y: point.y - 9 }, duration(point.seconds)),
                svg("text", { x: point.x, y: CHART.height - 4 }, `run ${point.run.id}`))));
}
