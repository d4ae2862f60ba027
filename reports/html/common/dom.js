// Building elements. A string only ever becomes a text node or an attribute's value.

const byId = (id) => document.getElementById(id);

// Children may be nested in arrays. An attribute or child that is false or nullish is left out.
const isPresent = (value) => value !== false && value !== null && value !== undefined;

function fill(element, ...children) {
    element.replaceChildren(...children.flat(Infinity).filter(isPresent));
    return element;
}

function build(element, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) {
        if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
        else if (isPresent(value)) element.setAttribute(name, value);
    }
    return fill(element, children);
}

function html(tag, attributes = {}, ...children) {
    return build(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    return build(element, attributes, children);
}

const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");
const code = (...children) => html("code", {}, children);
const aside = (...children) => html("p", { class: "aside" }, children);
const muted = (...children) => html("span", { class: "aside" }, children);
const spoken = (text) => html("span", { class: "spoken" }, text);

function button(attributes, ...children) {
    return html("button", { type: "button", ...attributes }, children);
}

// The first of each row's values heads it.
function table(attributes, headings, rows) {
    return html("table", attributes,
        html("thead", {}, html("tr", {}, headings.map((text) => html("th", {}, text)))),
        html("tbody", {}, rows.map(([heading, ...values]) =>
            html("tr", {},
                html("th", { scope: "row" }, heading),
                values.map((value) => html("td", {}, value))))));
}

// A list that renders its first items, and further ones only on request, so that a large report
// has hardly more elements than a small one.
function cappedList(attributes, items, render, { first, step = 200, noun = "" }) {
    const list = html("ul", attributes);
    const more = button({ onclick: showMore });
    const tail = html("li", { class: "more" }, more);
    let shown = 0;

    function extend(count) {
        // The button would take the room of a single item.
        const end = items.length - shown <= count + 1 ? items.length : shown + count;
        const added = items.slice(shown, end).map((item) => html("li", {}, render(item)));
        const left = items.length - end;
        shown = end;
        list.append(...added, tail);
        const amount = left > step + 1 ? `${step} of ${number(left)}` : left;
        more.textContent = `Show ${amount} more ${noun}`.trim();
        if (left === 0) tail.remove();
        return added;
    }

    function showMore() {
        extend(step)[0].querySelector("a")?.focus({ preventScroll: true });
    }

    extend(first);
    return list;
}
