// The URL's hash holds all that the reader has chosen: the filters, and the open cell. A cell is
// named by its fields and not by its index, so a link also works in tomorrow's report.

const CELL_FIELDS = ["case", "topology", "variant", "backend", "device", "seed"];

const currentRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function hashOf(route) {
    const pairs = Object.entries(route).filter(([, value]) => value);
    // Topologies stay legible, since only the first "=" of a pair means anything.
    return `#${new URLSearchParams(pairs)}`.replace(/%2C|%3D|%2F/g, decodeURIComponent);
}

// Without a cell, it is the change of route that closes one.
function routeTo(cell) {
    return Object.fromEntries(CELL_FIELDS.map((field) => [field, String(cell?.[field] ?? "")]));
}

// A route may leave fields out, and then means the worst of the cells that fit it.
function cellAt(route) {
    if (!route.case) return undefined;
    const fields = CELL_FIELDS.filter((field) => route[field]);
    return worstOf(report.cells.filter((cell) =>
        fields.every((field) => String(cell[field]) === route[field])));
}

// Filters replace the current entry of the history, so that Back does not undo a search by letter.
function navigate(changes, { replace = false } = {}) {
    const hash = hashOf({ ...currentRoute(), ...changes });
    history[replace ? "replaceState" : "pushState"](null, "", hash);
    dispatchEvent(new Event("hashchange"));
}

// Following the link keeps the filters, while copying it gives the cell alone.
function cellLink(cell, attributes, ...children) {
    function follow(event) {
        if (event.ctrlKey || event.metaKey || event.shiftKey) return;
        event.preventDefault();
        event.currentTarget.focus({ preventScroll: true }); // Safari does not, on a click
        navigate(routeTo(cell));
    }
    return html("a", { ...attributes, href: hashOf(routeTo(cell)), onclick: follow }, children);
}
