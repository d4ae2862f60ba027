// The top of the page: the verdict, and what qualifies it.

function renderVerdict() {
    const { verdict, run, sections } = report;
    document.title = `${verdict.headline} · Rankle`;
    byId("verdict").className = verdict.state;
    fill(byId("verdict"),
        aside(html("b", {}, "Rankle"), " ", phrases(moment(run.started_at), run.commit)),
        html("h1", {}, mark(VERDICT_MARKS[verdict.state]), verdict.headline),
        html("p", { class: "tally" }, verdict.tally),
        verdict.notes.map((note) => html("p", { class: "note" }, note)),
        // With one section, its own heading says as much.
        sections.length > 1 &&
            html("nav", { "aria-label": "Changes" }, sections.map(sectionButton)));
}

function sectionButton(section) {
    const attributes = {
        class: classes({ regression: section.is_regression }),
        onclick: () => revealSection(section),
    };
    return button(attributes,
        html("b", {}, number(section.cells.length)), " ", section.title.toLowerCase());
}
