// The groups with their members, by kind: those of one purpose and size.

const MOST_CHIPS = 16;

const hasSuspect = (group) => group.members.some((rank) => lookOfRank(rank) === "suspect");

// An involved group is one in which ranks wait or are at fault. With a suspect it comes first.
function kindsOf(some) {
    const ordered = [...some.filter(hasSuspect), ...some.filter((group) => !hasSuspect(group))];
    const kinds = new Map();
    for (const group of ordered) {
        const key = `${group.members.length} ${group.purpose}`;
        if (!kinds.has(key)) kinds.set(key, []);
        kinds.get(key).push(group);
    }
    return [...kinds.values()];
}

function membersOf({ members, isInferred }) {
    const caveat = isInferred && muted(members.length ? "and perhaps others" : "members not known");
    if (members.length <= MOST_CHIPS) return [members.map(rankChip), caveat];
    const accused = members.filter((rank) => lookOfRank(rank) === "suspect");
    return [
        lookBar(members),
        muted(membersPhrase(members),
            accused.length > 0 && [", with ", html("b", {}, rankNumbers(accused, 4))]),
        caveat,
    ];
}

function kindRow(kind) {
    const [{ purpose, members }] = kind;
    const suspected = kind.filter(hasSuspect).length;
    const isSizeKnown = !kind.some(({ isInferred }) => isInferred);
    const groupRow = (group) => [
        muted(groupName(group)),
        html("p", { class: "members" }, membersOf(group)),
    ];
    return [
        html("div", {},
            html("h3", {}, breakable(purpose || "No description")),
            aside(count(kind.length, "group"),
                isSizeKnown && ` of ${count(members.length, "rank")}`,
                kind.length > 1 && suspected > 0 && `, ${number(suspected)} with suspects`)),
        cappedList({ class: "groups" }, kind, groupRow, { first: 4, step: 64, noun: "groups" }),
    ];
}

const kindList = (some) =>
    cappedList({ class: "rows" }, kindsOf(some), kindRow, { first: 8, noun: "kinds" });

function renderGroups() {
    if (groups.length === 0) return;
    byId("groups").style.setProperty("--digits", String(diagnosis.world - 1).length);
    const involved = groups.filter((group) => group.isInvolved);
    const others = groups.filter((group) => !group.isInvolved);
    if (involved.length === 0) {
        fill(byId("groups"), html("h2", {}, "Groups"), kindList(others));
        return;
    }
    fill(byId("groups"),
        html("h2", {}, "Groups involved"),
        kindList(involved),
        others.length > 0 &&
            html("details", {}, html("summary", {}, count(others.length, "other group")),
                kindList(others)));
}
