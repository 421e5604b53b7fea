// The filter: which findings and rules it leaves, and where it leads.
const filter = byId("filter");
const findings = all(".findings > li");
const touchedBy = (finding) => modelOf(finding).touched[finding.dataset.finding];
const isFinding = (entry) => "finding" in entry.dataset;
let terms = []; // each has a pattern, and says whether only a module's path may match it

function contentOf(entry) {
  const model = atlas.models.find(({ section }) => section.contains(entry));
  const rules = all("[data-rule]", model.section).filter((rule) => placesOfRule(rule).some((part) => findingsIn(part).includes(entry)));
  const parts = isFinding(entry) ? touchedBy(entry) : [];
  const paths = [...new Set(parts.map((part) => part.path))];
  const names = [atlas.models.length > 1 ? model.name : "", ...rules.map((rule) => rule.dataset.rule), ...paths];
  return { entry, paths, text: [entry.textContent, ...names].join(" ") };
}

let contents; // of all that can be filtered, gathered at the first use

// Return the ways to read the words, the strictest first. In "layer 7", 7 is the index of layers.7, or else a whole
// part of any path, or else any number. A word that ends in a digit is always whole: layer.1 is not layer.10.
function readings(text) {
  const escaped = text.trim().replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const term = (source, isOfPath) => ({ pattern: new RegExp(source, "i"), isOfPath });
  const anywhere = (word) => term(`${/^\d/.test(word) ? "(?<!\\d)" : ""}${word}${/\d$/.test(word) ? "(?!\\d)" : ""}`, false);
  const wholePart = (word) => (/^\d+$/.test(word) ? term(`(^|\\.)${word}(\\.|$)`, true) : anywhere(word));
  const indexed = (word) => (word.includes(" ") ? term(`${word.replace(" ", "s?[._]?")}(?!\\d)`, true) : wholePart(word));
  const words = escaped.match(/\S+/g) ?? [];
  const phrases = words.join(" ").match(/\S*[a-z] \d+(?!\S)|\S+/gi) ?? [];
  return [phrases.map(indexed), words.map(wholePart), words.map(anywhere)];
}

const pathHolds = (path, wanted) => wanted.every(({ pattern }) => pattern.test(path));
const holds = ({ paths, text }, wanted) =>
  wanted.every(({ pattern, isOfPath }) => (isOfPath ? paths.some((path) => pattern.test(path)) : pattern.test(text)));

// Open a finding where the filter points, which in a folded stack need not be its first place.
function openFiltered(finding) {
  const parts = touchedBy(finding);
  const wanted = terms.filter((term) => parts.some((part) => pathHolds(part.path, [term])));
  const target = wanted.length && parts.find((part) => pathHolds(part.path, wanted));
  const place = target ? placeWithin(finding, target) : 0;
  if (!target || pathHolds(placesOf(finding)[place].path, wanted)) return goTo(finding, place);
  now.finding = finding;
  visit(lineOf(target).find((part) => pathHolds(part.path, wanted)));
}

// A module with no finding can be looked up too.
function moduleWith(wanted) {
  for (const model of [now.module?.model ?? atlas.models[0], ...atlas.models]) {
    const path = [...model.calls.keys()].find((own) => pathHolds(own, wanted));
    if (path) return moduleAt(model, path);
  }
}

function applyFilter() {
  contents ??= [...findings, ...all(".undrawn > li, .rule")].map(contentOf);
  const ways = readings(filter.value);
  terms = ways.find((wanted) => contents.some((content) => holds(content, wanted)) || moduleWith(wanted)) ?? ways[0];
  for (const content of contents) content.entry.hidden = !holds(content, terms);
  const shown = contents.map(({ entry }) => entry).filter((entry) => !entry.hidden);
  for (const { section } of atlas.models) section.hidden = terms.length > 0 && !shown.some((entry) => section.contains(entry));
  const isFruitless = terms.length > 0 && !shown.length;
  const module = isFruitless && moduleWith(terms);
  const remarks = [contents.length && "No finding matches.", module ? `Enter opens ${module.path}.` : !contents.length && "No module matches."];
  byId("no-match").textContent = isFruitless ? remarks.filter(Boolean).join(" ") : "";
  nav.classList.toggle("filtered", terms.length > 0);
  nav.scrollTop = 0;
}

function clearFilter() {
  filter.value = "";
  applyFilter();
}

filter.addEventListener("input", applyFilter);
filter.addEventListener("keydown", (event) => {
  if (event.key === "Escape") filter.blur();
  if (event.key !== "Enter") return;
  event.preventDefault();
  const finding = findings.find((own) => !own.hidden);
  const rule = all(".rule").find((own) => !own.hidden && own.matches("button"));
  const module = terms.length > 0 && moduleWith(terms);
  if (finding) focusOn(finding);
  else if (module) visit(module);
  else rule?.click();
});
