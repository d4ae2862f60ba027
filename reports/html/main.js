// Renders the page, and keeps it in step with the URL.

let renderedFilters;

function showRoute() {
    const route = currentRoute();
    // Opening a cell must not fold up the lists that the reader has extended.
    const filters = JSON.stringify(Object.keys(NO_FILTERS).map((name) => route[name]));
    if (filters !== renderedFilters) {
        renderedFilters = filters;
        showFilters(route);
        renderGrid(filterOf(route));
    }
    const cell = cellAt(route);
    if (cell) unfoldFamilyOf(cell);
    showDetail(cell);
}

function handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target === byId("search")) return;
    if (event.key === "/") byId("search").focus();
    else if (event.key === "Escape" && openCell) closeDetail();
    else return;
    event.preventDefault();
}

byId("two-marks").hidden = IS_ON_INSTALLED;
renderVerdict();
renderChanges();
renderFilters();
renderEnvironment();
setUpDetail();
document.querySelector("main").hidden = false;
showRoute();
addEventListener("hashchange", showRoute);
addEventListener("keydown", handleKey);
