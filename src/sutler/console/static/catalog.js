// Filters the catalog as the owner types. Each word must start a word of the entry, and a match in its name comes first.
const FILLER = new Set(["a", "an", "the", "my", "of", "to", "in", "from", "for", "with", "and", "or"]);

const catalog = document.getElementById("catalog");
const field = (selector) => catalog.querySelector(selector);
const wordsOf = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
const namedFirst = (items, isNamed) => items.toSorted((one, other) => isNamed(other) - isNamed(one));
const entries = [...catalog.querySelectorAll("[data-kind]")];
const topics = [...catalog.querySelectorAll("details")];
const known = new Map(entries.map((entry) => [entry, wordsOf(`${entry.dataset.title} ${entry.dataset.words}`)]));

function filter() {
  const typed = wordsOf(field("[name=q]").value).filter((word) => !FILLER.has(word));
  const wanted = typed.map((word) => (word.length > 3 ? word.replace(/s$/, "") : word)); // a plural as its singular
  const kind = field("[name=kind]:checked").value;
  const local = field("[name=local]").checked;
  for (const entry of entries) {
    const fits = wanted.every((word) => known.get(entry).some((own) => own.startsWith(word)));
    entry.hidden = !fits || (kind && entry.dataset.kind !== kind) || (local && !("local" in entry.dataset));
  }
  const isNamed = (entry) => !entry.hidden && wanted.some((word) => entry.dataset.title.startsWith(word));
  for (const entry of namedFirst(entries, isNamed)) entry.parentNode.append(entry);
  for (const topic of namedFirst(topics, (topic) => [...topic.querySelectorAll("[data-kind]")].some(isNamed))) {
    topic.parentNode.append(topic);
    const shown = [...topic.querySelectorAll("[data-kind]:not([hidden])")];
    topic.hidden = !shown.length;
    if (wanted.length || "filtered" in catalog.dataset) topic.open = wanted.length > 0;
    topic.querySelector("[data-count]").textContent = shown.length;
    topic.querySelector("[data-names]").textContent = shown.map((entry) => entry.dataset.title).join(", ");
  }
  catalog.toggleAttribute("data-filtered", wanted.length > 0);
  const total = entries.filter((entry) => !entry.hidden).length;
  field("#matches").textContent = `${total} of ${entries.length}`;
  field("#no-match").hidden = total > 0;
}

catalog.addEventListener("input", filter);
addEventListener("pageshow", filter); // after "back", the browser has filled the fields again
filter();
