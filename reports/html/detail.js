// One cell in full. It docks beside the page where there is room, and covers it elsewhere.

const roomToDock = matchMedia("(min-width: 1100px)");
let openCell;
let openingLink; // what had the focus before, and gets it back

const closeDetail = () => navigate(routeTo(undefined));

function setUpDetail() {
    byId("detail").oncancel = (event) => {
        event.preventDefault();
        closeDetail();
    };
    roomToDock.onchange = () => openCell && presentDetail();
}

function showDetail(cell) {
    if (cell === openCell) return;
    const dialog = byId("detail");
    const isFromPicker = dialog.contains(document.activeElement);
    if (cell && !isFromPicker) {
        openingLink?.classList.remove("opener");
        openingLink = document.activeElement.closest("main a");
    }
    openCell = cell;
    openingLink?.classList.toggle("opener", Boolean(cell));

    // Docking reflows the page, which must not move from under the reader.
    const topOfLink = () => openingLink?.getBoundingClientRect().top ?? 0;
    const top = topOfLink();
    fill(dialog, cell && detailOf(cell));
    presentDetail();
    scrollBy(0, topOfLink() - top);

    if (!cell) openingLink?.focus({ preventScroll: true });
    else if (isFromPicker) dialog.querySelector("[aria-current]")?.focus();
}

function presentDetail() {
    const dialog = byId("detail");
    dialog.close();
    if (!openCell) return;
    if (roomToDock.matches) dialog.show();
    else dialog.showModal();
    dialog.scrollTop = 0;
    scrollToBlame(dialog);
}

function detailOf(cell) {
    const { summary, source } = caseOf(cell);
    const part = (title, body) => body && html("section", {}, html("h3", {}, title), body);
    return [
        html("header", {},
            html("h2", { id: "detail-title", tabindex: -1, autofocus: "" },
                cell.case, " ", topologyCode(cell.topology)),
            button({ "aria-keyshortcuts": "Escape", onclick: closeDetail }, "Close")),
        html("p", {}, summary),
        source && html("p", { class: "source aside" }, "Source: ", sourceLink(source)),
        picker(cell),
        outcomes(cell),
        part("Comparison", comparisonPart(cell)),
        part("Timeline", !("comparison" in cell) && timelinePart(cell.now)),
        part("Replay", replayPart(cell)),
        part("Timing", timingPart(cell)),
    ];
}

function sourceLink(source) {
    if (!/^https?:\/\//i.test(source)) return source;
    return html("a", { href: source, target: "_blank", rel: "noreferrer" }, source);
}

// Chooses among the cells behind one entry of the grid.
function picker(current) {
    const choice = (cell, name) =>
        cellLink(cell, { "aria-current": cell === current },
            mark(stateOf(cell.now)), name, spoken(`: ${stateOf(cell.now)}`));
    const siblings = siblingsOf(current);
    const series = groupsOf(siblings, seriesName);
    function choices(cells, nameOf) {
        const first = 8;
        // The current one is never behind the cap.
        const position = cells.indexOf(current);
        if (position >= first) cells.splice(first - 1, 0, ...cells.splice(position, 1));
        return cappedList({ class: "choices" }, cells, (cell) => choice(cell, nameOf(cell)),
            { first });
    }
    return html("nav", { class: "picker", "aria-label": "Cells of this topology" },
        series.length === siblings.length
            ? choices(siblings, seriesName)
            : series.map((cells) => [
                aside(`${seriesName(cells[0])}, seed`),
                choices(cells, (cell) => String(cell.seed)),
            ]));
}

function outcomes(cell) {
    const { before, now } = cell;
    return [
        html("section", { class: "outcome" }, outcomeOf(now), findingFacts(now),
            warningFacts(now, cell.new_warnings),
            cell.gone_warnings && aside(`No longer warned of: ${cell.gone_warnings.join(", ")}`)),
        "before" in cell && html("section", { class: "outcome before" },
            before
                ? outcomeOf(before, `In run ${report.baseline.id}: `)
                : aside(`Run ${report.baseline.id} does not have this cell.`)),
    ];
}

function outcomeOf(outcome, prefix = "") {
    const state = stateOf(outcome);
    const finding = findingOf(outcome);
    const isQuiet = state !== "clean" || warningsOf(outcome).length === 0;
    const meaning = isQuiet ? STATES[state] : "No finding, but there are warnings";
    const { reason = meaning, passed, samples } = outcome ?? {};
    const tally = samples > 1 && state !== "skipped" && `${passed} of ${samples} samples passed`;
    return [
        html("h3", {}, mark(state), prefix ? prefix + state : capitalized(state), " ",
            muted(phrases(capitalized(reason), tally, outcome?.shared_gpus && "on shared GPUs"))),
        finding && html("p", { class: "finding" },
            html("b", {}, `${finding.kind} in step ${finding.step}: `), finding.message),
        coverageFacts(coverageOf(outcome)),
    ];
}

function findingFacts(outcome) {
    const { tensor, error, tolerance, locations } = findingOf(outcome) ?? {};
    const timeline = timelineOf(outcome);
    const isLocatedBelow = timeline && blamedOperations(timeline).length > 0;
    const exponential = (value) => value?.toExponential(2) ?? "not finite";
    const facts = [
        ["Tensor", tensor],
        ["Error", tolerance !== undefined &&
            `${exponential(error)}, for a tolerance of ${exponential(tolerance)}`],
        ["At", !isLocatedBelow && locations && [...new Set(locations)].join("\n")],
    ];
    return html("dl", {}, facts
        .filter(([, value]) => value)
        .map(([name, value]) => [html("dt", {}, name), html("dd", {}, code(value))]));
}

function timelinePart(outcome) {
    if (!outcome || outcome.state === "skipped") return null;
    const timeline = timelineOf(outcome);
    if (!timeline)
        return aside("This page has no timeline of the cell. To get one, add ",
            code("--trace FILE"), " to the command below, and open the file in Perfetto.");
    const isSilent = ({ operations, ending }) => operations.length === 0 && ending === "ended";
    if (timeline.ranks.every(isSilent)) return aside("No rank communicated.");
    const isMismatch = findingOf(outcome)?.kind === "collective-mismatch";
    return [
        timelineFigure(withoutBacklog(timeline), isMismatch),
        isMismatch ? sidesTable(timeline) : waitsTable(timeline),
    ];
}

function replayPart(cell) {
    const command = code(replayPhrases(cell).map((phrase, i) =>
        [i > 0 && " ", html("span", {}, phrase)]));
    async function copy({ target }) {
        try {
            await navigator.clipboard.writeText(command.textContent);
            target.textContent = "Copied";
        } catch {
            // A page that is served over plain HTTP has no clipboard.
            getSelection().selectAllChildren(command);
            target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
        }
    }
    return html("div", { class: "replay" },
        command, button({ "aria-live": "polite", onclick: copy }, "Copy"));
}
