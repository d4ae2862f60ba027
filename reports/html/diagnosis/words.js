// Lists of ranks and of groups as text.

// Each is [its text, how many ranks it stands for]: "7" or "0–15".
function spansOf(ranks) {
    const spans = [];
    for (let start = 0; start < ranks.length; start += spans.at(-1)[1]) {
        const first = ranks[start];
        let length = 1;
        while (ranks[start + length] === first + length) length++;
        spans.push(length > 2 ? [`${first}–${first + length - 1}`, length] : [`${first}`, 1]);
    }
    return spans;
}

// "0–2, 5 and 40 more", with up to `most` spans.
function rankNumbers(ranks, most) {
    const spans = spansOf(ranks);
    const shown = spans.length > most + 1 ? spans.slice(0, most) : spans;
    const left = shown.reduce((rest, [, length]) => rest - length, ranks.length);
    return shown.map(([text]) => text).join(", ") + (left ? ` and ${number(left)} more` : "");
}

function rankPhrase(ranks, most) {
    return `${ranks.length === 1 ? "rank" : "ranks"} ${rankNumbers(ranks, most)}`;
}

// "ranks 0, 8, …, 1016" for the many members of a strided group.
function membersPhrase(members) {
    const [first, second] = members;
    const stride = second - first;
    return stride !== 1 && members.every((rank, i) => rank === first + i * stride)
        ? `ranks ${first}, ${second}, …, ${members.at(-1)}`
        : rankPhrase(members, 3);
}

const groupName = ({ name }) => (name === null ? "an unnamed group" : `group ${name}`);
const groupPhrase = (group) => groupName(group) + (group.purpose && ` (${group.purpose})`);

// A shortened list of ranks, with a button for the whole of it if that is longer.
function expandableRanks(ranks, most) {
    const [short, whole] = [rankNumbers(ranks, most), rankNumbers(ranks, Infinity)];
    const list = html("span", {}, short);
    const showAll = (event) => {
        fill(list, whole);
        event.target.remove();
    };
    if (short === whole) return list;
    return [list, " ", button({ class: "link", onclick: showAll }, "Show all")];
}

// Lets a line break within TENSOR_MODEL_PARALLEL_GROUP, and within "ranks 5,13,21".
const breakable = (text) =>
    text.split(/(?<=[A-Z]{2}_|ranks [\d,-]+,)/).map((part, i) => [i > 0 && html("wbr"), part]);

const sentence = (text) => breakable(capitalized(text) + (/[.!?]$/.test(text) ? "" : "."));

// Where the words differ within a class, its evidence is that of its first rank.
const EXAMPLE = /^are alike: (rank \d+) /;

const evidenceOf = (alike) => sentence(alike.evidence.replace(EXAMPLE, "for example, $1 "));

function evidenceOfRank(rank) {
    const { evidence, ranks } = classOfRank[rank];
    return sentence(evidence.replace(EXAMPLE, rank === ranks[0] ? "" : "like $1, which "));
}
