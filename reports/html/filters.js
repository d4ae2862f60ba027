// The search box, the menus, and the legend, whose keys double as filters.

const NO_FILTERS = { search: "", family: "", platform: "", changed: "", states: "" };

const chosenStates = (route) => route.states?.split(",").filter(Boolean) ?? [];
const setFilters = (changes) => navigate(changes, { replace: true });

function renderFilters() {
    byId("search").oninput = ({ target }) => setFilters({ search: target.value });
    byId("changed").onchange = ({ target }) => setFilters({ changed: target.checked ? "yes" : "" });
    byId("changed").parentElement.hidden = report.baseline === null;
    fillMenu("family", distinct(report.cells, familyOf));
    fillMenu("platform", PLATFORMS);

    const cellsByState = groupBy(report.cells, (cell) => stateOf(cell.now));
    const alwaysListed = ["failed", "skipped", "shown", "hidden", "clean"];
    fill(byId("legend"), STATE_NAMES
        .filter((state) => cellsByState.has(state) || alwaysListed.includes(state))
        .map((state) => legendKey(state, cellsByState.get(state)?.length ?? 0)));
}

function fillMenu(name, choices) {
    const menu = byId(name);
    menu.append(...[...choices].sort().map((value) => html("option", { value }, value)));
    menu.hidden = choices.length < 2;
    menu.onchange = () => setFilters({ [name]: menu.value });
}

function legendKey(state, cells) {
    function toggle() {
        const states = new Set(chosenStates(currentRoute()));
        if (!states.delete(state)) states.add(state);
        setFilters({ states: [...states].join() });
    }
    return button({ value: state, title: STATES[state], onclick: toggle },
        mark(state), state, " ", muted(number(cells)));
}

function showFilters(route) {
    for (const name of ["search", "family", "platform"]) {
        const value = route[name] ?? "";
        if (byId(name).value !== value) byId(name).value = value; // or the caret would jump
    }
    byId("changed").checked = Boolean(route.changed);
    for (const key of byId("legend").children)
        key.setAttribute("aria-pressed", chosenStates(route).includes(key.value));
}

function searchableText(cell) {
    const finding = findingOf(cell.now);
    return [
        cell.case, familyOf(cell), cell.topology, cell.variant, platformOf(cell),
        stateOf(cell.now), cell.now?.reason, finding?.kind, finding?.message,
        coverageOf(cell.now)?.reasons,
        warningsOf(cell.now).map(({ kind, message }) => `warning ${kind} ${message}`),
    ].join("\n").toLowerCase();
}

// A cell must pass every filter, and have every word of the search.
function filterOf(route) {
    const words = route.search?.toLowerCase().match(/\S+/g) ?? [];
    const states = chosenStates(route);
    const hasWords = (text) => words.every((word) => text.includes(word));
    return (cell) =>
        (!route.family || familyOf(cell) === route.family) &&
        (!route.platform || platformOf(cell) === route.platform) &&
        (!route.changed || CHANGED_CELLS.has(cell)) &&
        (states.length === 0 || states.includes(stateOf(cell.now))) &&
        (words.length === 0 || hasWords(searchableText(cell)));
}
