// What is open and what is chosen, and the controls and keys that change it.
const now = { module: null, finding: null, place: 0, focus: [] };

const frameAgain = () => frame(now.focus);

// In a narrow window, one pane stays in view beside the picture: the findings above it, or the facts beneath.
const raise = (pane) => mark("raised", pane ? [pane] : []);

function setView(name) {
  document.body.dataset.view = name;
  byId("notice").replaceChildren();
}

function openModule(module) {
  if (module.model !== now.module?.model) {
    drawOutline(module.model);
    drawPlot(module.model);
    mark("open", [module.model.section]);
    if (atlas.models.length > 1) scrollPaneTo(nav, module.model.section);
  }
  now.module = module;
  drawPicture(module);
  byId("crumbs").replaceChildren(...lineOf(module).map((step) => button({}, () => visit(step), step.label)));
}

// Bring every pane to a part. Return whether another module was opened.
function show(part) {
  const module = part.children ? part : part.owner;
  const hadFocus = document.activeElement.closest("#picture, #crumbs, aside, #overview");
  const isNew = module !== now.module;
  setView("model");
  if (now.finding?.hidden) clearFilter();
  if (isNew) openModule(module);
  for (const step of lineOf(module)) step.expand(true);
  drawFacts(part);
  markInPlot(part);
  if (hadFocus && (hadFocus.id === "overview" || !hadFocus.contains(document.activeElement))) picture.focus({ preventScroll: true });
  const touched = module.children.filter((child) => findingsIn(child).includes(now.finding)).map((child) => child.box);
  mark("current", [now.finding, ...touched]);
  mark("here", part.owner ? findingsIn(part) : []);
  mark("chosen", part.children ? [part.row] : [part.box, part.row ?? module.row]);
  if (now.finding) drawPlaces(now.finding);
  const listed = now.finding ?? nav.querySelector(".here");
  if (listed) scrollPaneTo(nav, listed);
  scrollPaneTo(byId("modules"), part.row ?? module.row);
  const changed = module.children.filter(hasNews).map((child) => child.box);
  now.focus = (part.children ? (touched.length ? touched : changed) : [part.box]).filter(Boolean);
  if (isNew || part.children) frameAgain();
  else if (part.box) reveal(part.box);
  return isNew;
}

// Go to a part. The chosen finding follows: it stays only where it has a change, and else yields to the only one there.
function visit(part) {
  const scope = part.children || part.form.findings.length ? part : part.owner;
  const here = scope.owner ? findingsIn(scope) : [];
  if (!here.includes(now.finding)) now.finding = here.length === 1 ? here[0] : null;
  if (now.finding) now.place = placeWithin(now.finding, part);
  remember(part.model, addressOf(part));
  raise(part.owner && facts);
  const isNew = show(part);
  if (narrow.matches) scrollPageTo(now.focus[0], isNew || !now.focus.length);
}

function visitModel(model) {
  if (model.section.hidden) clearFilter();
  visit(model.tree);
  scrollPaneTo(nav, model.section);
  if (narrow.matches) nav.scrollIntoView();
}

function goTo(finding, place = 0) {
  const parts = placesOf(finding);
  Object.assign(now, { finding, place: Math.min(parts.length - 1, Math.max(0, place)) });
  const part = parts[now.place];
  const isWhole = part.children && part.owner && ["added", "removed"].includes(part.form.status);
  remember(part.model, { finding: Number(finding.dataset.finding) + 1, place: now.place + 1 });
  raise(nav);
  show(isWhole ? part.owner : part);
  if (narrow.matches) scrollPageTo(now.focus[0], true);
}

function showStart() {
  now.finding = null;
  if (byId("overview")) {
    for (const name of ["current", "here", "open"]) mark(name, []);
    now.module = null;
    setView("overview");
  } else show(atlas.models[0].tree);
  raise(null);
  nav.scrollTop = 0;
  scrollTo(0, 0);
}

function drawPlaces(finding) {
  const parts = placesOf(finding);
  if (parts.length > 1 && !finding.querySelector("select")) {
    const options = parts.map((part, index) => element("option", {}, `${index + 1} of ${parts.length}: ${placeName(part)}`));
    const chooser = element("select", { "aria-label": "Place" }, ...options);
    chooser.addEventListener("change", () => goTo(finding, chooser.selectedIndex));
    finding.querySelector("button").after(chooser);
  }
  for (const chooser of all("select", finding)) chooser.selectedIndex = now.place;
}

function focusOn(finding) {
  openFiltered(finding);
  finding.querySelector("button").focus({ preventScroll: true });
}

function step(by) {
  const shown = findings.filter((finding) => !finding.hidden);
  const near = shown.find((finding) => finding.matches(".here")) ?? shown.find((finding) => finding.matches(".open *"));
  const next = shown.includes(now.finding) ? shown[shown.indexOf(now.finding) + by] : (near ?? shown[0]);
  if (next) focusOn(next);
}

function onClick(selector, action) {
  for (const control of all(selector)) control.addEventListener("click", () => action(control.dataset, control));
}

onClick(".finding", (_, control) => openFiltered(control.parentElement));
onClick("button[data-model]", ({ model }) => visitModel(atlas.models[model]));
onClick("[data-diverges]", ({ diverges }) => visit(moduleAt(atlas.models[diverges], atlas.models[diverges].diverges)));
onClick("[data-module]", ({ of, module }) => visit(moduleAt(atlas.models[of], module)));
onClick("[data-rule]", (_, rule) => {
  const [part] = placesOfRule(rule);
  const [finding] = part.owner ? [] : part.model.findings;
  if (finding) goTo(finding);
  else visit(part);
});
onClick("[data-weights]", ({ weights, row }) => visit(partAt(atlas.models[weights], atlas.models[weights].weights[row])));
onClick("#back", () => {
  remember(null, {});
  showStart();
});

const keys = {
  j: () => step(1),
  k: () => step(-1),
  n: () => now.finding && goTo(now.finding, now.place + 1),
  p: () => now.finding && goTo(now.finding, now.place - 1),
  u: () => now.module?.owner && visit(now.module.owner),
  "/": () => filter.focus(),
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: () => zoom(0),
  ArrowLeft: () => pan(60, 0),
  ArrowRight: () => pan(-60, 0),
  ArrowUp: () => pan(0, 60),
  ArrowDown: () => pan(0, -60),
  Escape: () => now.module && visit(now.module),
};
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === filter || !Object.hasOwn(keys, event.key)) return;
  const arrowsScroll = !now.module || event.target.closest("nav, aside, #modules, #plot") || (narrow.matches && /Up|Down/.test(event.key));
  if (event.key.startsWith("Arrow") && arrowsScroll) return;
  event.preventDefault();
  keys[event.key]();
});
history.scrollRestoration = "manual";
addEventListener("hashchange", follow);
let framedWidth = 0;
new ResizeObserver(() => {
  // In a narrow window the height only follows the zoom. Framing sets it, which an observer must not do at once.
  if (!narrow.matches) frameAgain();
  else if (picture.clientWidth !== framedWidth) requestAnimationFrame(frameAgain);
  framedWidth = picture.clientWidth;
}).observe(picture);
follow();
