// The marks of ranks. Filled, hollow and dashed boxes differ without their colours too.

const swatch = (look) => html("span", { class: "swatch", "data-look": look });

// Ranks that make a short list are named in the heading. Others are counted, and listed below it.
function classHeading({ ranks, look }, mostSpans) {
    const isShort = spansOf(ranks).length <= 4;
    const title = isShort ? capitalized(rankPhrase(ranks, Infinity)) : count(ranks.length, "rank");
    return html("div", { class: "who" }, swatch(look),
        html("div", {}, html("b", {}, title), spoken(`: ${LOOKS[look]}`),
            !isShort && aside(expandableRanks(ranks, mostSpans))));
}

function rankChip(rank) {
    const look = lookOfRank(rank);
    return html("span", { class: "chip", "data-look": look, title: `Rank ${rank}: ${LOOKS[look]}` },
        rank);
}

const countedLook = ([look, amount]) => `${number(amount)} ${LOOKS[look]}`;

// The shares of many ranks. The smallest still shows.
function lookBar(ranks) {
    const counts = countLooks(ranks);
    const label = counts.map(countedLook).join(", ");
    return html("span", { class: "bar", role: "img", "aria-label": label, title: label },
        counts.map(([look, amount]) =>
            html("span", { "data-look": look, style: `flex-grow: ${amount}` })));
}
