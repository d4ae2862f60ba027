// Times, topologies and commands as text.

const rounded = (value) => Number(value.toPrecision(3));

function duration(seconds) {
    return seconds < 0.9995 ? `${rounded(seconds * 1000)} ms` : `${rounded(seconds)} s`;
}

function timingChange({ before, after, of_variant }) {
    const factor = before > 0 ? ` (×${(after / before).toFixed(2)})` : "";
    return `${duration(before)} → ${duration(after)}${factor}${of_variant ? " in the variant alone" : ""}`;
}

const moment = (iso) => iso.replace(/T(\d\d:\d\d).*/, " $1 UTC");

// It breaks after a comma, if it must break.
function topologyCode(topology) {
    return code(topology.split(/(?<=,)/).map((setting) => [setting, html("wbr")]));
}

// "rank 3", "ranks 0–2, 5".
function rankList(ranks) {
    const runs = [];
    for (const rank of [...ranks].sort((a, b) => a - b)) {
        if (runs.at(-1)?.last === rank - 1) runs.at(-1).last = rank;
        else runs.push({ first: rank, last: rank });
    }
    const spans = runs.map(({ first, last }) => (first === last ? first : `${first}–${last}`));
    return `${ranks.length === 1 ? "rank" : "ranks"} ${spans.join(", ")}`;
}

// Control characters would not survive being shown and copied, so they are escaped.
function shellWord(word) {
    if (/^[\w@%+=:,./-]+$/.test(word)) return word;
    if (/^[ -~]*$/.test(word)) return `'${word.replaceAll("'", "'\\''")}'`;
    const octal = (byte) => `\\${byte.toString(8).padStart(3, "0")}`;
    const escaped = (text) => [...new TextEncoder().encode(text)].map(octal).join("");
    return `$'${word.replace(/[^ -~]|['\\]/gu, escaped)}'`;
}

// The options follow the world size, since the line may end in the user's own command.
function commandReplay(line, { topology, now }) {
    const options = (now?.shared_gpus ? " --share-gpus" : "") + report.replay_options;
    return line.replace(/(dp=)?\{world\}/, (_, whole) =>
        shellWord(whole ? topology : topology.replace(/^dp=/, "")) + options);
}

// Each option with its value, so that a line can break between them.
function replayPhrases(cell) {
    const { replay } = caseOf(cell);
    if (replay && !replay.startsWith("-"))
        return commandReplay(replay, cell).split(/ (?=--)/);
    return [
        `rankle repro ${shellWord(cell.case)}`,
        `--topology ${shellWord(cell.topology)}`,
        `--seed ${shellWord(String(cell.seed))}`,
        cell.backend !== "sim" && `--backend ${shellWord(cell.backend)}`,
        cell.device !== "cpu" && "--device cuda",
        cell.now?.shared_gpus && "--share-gpus",
        report.replay_options.trim(),
        replay,
    ].filter(Boolean);
}
