// The filter: which findings it leaves, and where it leads.
const filter = byId("filter");
const findings = all(".findings > li");

const filterWords = () => filter?.value.toLowerCase().split(/\s+/).filter(Boolean) ?? [];

// A word that ends in a digit is a whole number: layer.1 is not layer.10.
function holds(text, word) {
  return /\d$/.test(word) ? text.split(word).slice(1).some((rest) => !/^\d/.test(rest)) : text.includes(word);
}

const pathHolds = (path, words) => words.every((word) => holds(path.toLowerCase(), word));
const touchedBy = (finding) => modelOf(finding).touched[finding.dataset.finding];
const texts = new Map(findings.map((finding) => {
  const names = new Set([atlas.models.length > 1 ? modelOf(finding).name : "", ...touchedBy(finding).map((part) => part.path)]);
  return [finding, [finding.textContent, ...names].join(" ").toLowerCase()];
}));

// Open a finding where the filter points, which in a folded stack need not be its first place.
function openFiltered(finding) {
  const parts = touchedBy(finding);
  const words = filterWords().filter((word) => parts.some((part) => pathHolds(part.path, [word])));
  const target = words.length && parts.find((part) => pathHolds(part.path, words));
  const place = target ? placeWithin(finding, target) : 0;
  if (!target || pathHolds(placesOf(finding)[place].path, words)) return goTo(finding, place);
  now.finding = finding;
  visit(lineOf(target).find((part) => pathHolds(part.path, words)));
}

// A module with no finding can be looked up too.
function filteredModule() {
  const words = filterWords();
  for (const model of [now.module?.model ?? atlas.models[0], ...atlas.models]) {
    const path = [...model.calls.keys()].find((own) => pathHolds(own, words));
    if (path) return moduleAt(model, path);
  }
}

filter?.addEventListener("input", () => {
  const words = filterWords();
  for (const finding of findings) finding.hidden = !words.every((word) => holds(texts.get(finding), word));
  for (const { section, findings: own } of atlas.models) section.hidden = words.length > 0 && own.every((finding) => finding.hidden);
  const hasMatch = findings.some((finding) => !finding.hidden);
  const module = !hasMatch && filteredModule();
  byId("no-match").textContent = hasMatch ? "" : `No finding matches.${module ? ` Enter opens ${module.path}.` : ""}`;
  filter.closest("nav").classList.toggle("filtered", words.length > 0);
  filter.closest("nav").scrollTop = 0;
});
filter?.addEventListener("keydown", (event) => {
  if (event.key === "Escape") filter.blur();
  if (event.key !== "Enter") return;
  event.preventDefault();
  const finding = findings.find((own) => !own.hidden);
  const module = !finding && filteredModule();
  if (finding) focusOn(finding);
  else if (module) visit(module);
});
