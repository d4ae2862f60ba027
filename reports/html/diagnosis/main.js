// Renders the page. A section with nothing to say stays empty, and is not shown.

const SETTING_OR_COMMAND = /(\b(?:TORCH|NCCL|RAY)_\w+(?:=\S*[^\s,;.:])?|`[^`]+`)/;

// Splitting at a captured pattern leaves the matches at the odd places.
const withCode = (text) => text.split(SETTING_OR_COMMAND)
    .map((part, i) => (i % 2 ? code(part.replaceAll("`", "")) : part));

function renderSentences(id, title, sentences) {
    if (sentences.length === 0) return;
    fill(byId(id),
        html("h2", {}, title),
        html("ul", { class: "sentences" },
            sentences.map((text) => html("li", {}, withCode(text)))));
}

document.querySelector("main").hidden = false; // first, since the map needs its width
renderVerdict();
renderSuspects();
renderWaits();
renderGroups();
renderSentences("unseen", "Not seen", diagnosis.unseen);
renderSentences("next-time", "To see more next time", diagnosis.next_time);
renderRanks(); // last, since a scroll bar takes some of that width
