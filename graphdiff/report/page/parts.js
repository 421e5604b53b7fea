// The tree of modules, spelled out from the records that equal modules share.
const atlas = JSON.parse(byId("atlas").textContent);
const SIGNS = { added: "+ ", removed: "− ", changed: "~ ", same: "" };

// A bare number says little, so it follows its container's name.
function labelOf({ model, form, name, owner }) {
  if (!owner) return atlas.models.length > 1 ? model.name : form.kind || model.name;
  const own = name || form.title;
  const isNumber = name ? /^\d+$/.test(name) : form.children && /^\d+ … \d/.test(own);
  return isNumber && owner.path ? `${owner.path.split(".").at(-1)}.${own}` : own;
}

function resultOf(part) {
  const { model, name, owner, path, children } = part;
  if (model.diverges === path && model.calls.get(path)[0] === part) return "diverges";
  if (children?.some((child) => child.result && child.result !== "agrees")) return "inside";
  if (name && model.agreeing.has(path)) return "agrees";
  const isContainer = children?.length && children.every((child) => child.result === "agrees");
  return isContainer && !name && owner ? "agrees" : "";
}

function resultText({ model, result }) {
  return { agrees: model.agree, diverges: `${model.differ} here`, inside: `${model.differ} inside` }[result] ?? "";
}

function grow(model, number, name, owner, place) {
  const form = atlas.forms[number];
  const part = { model, form, name, owner, place, path: [owner?.path, name].filter(Boolean).join(".") };
  part.label = labelOf(part);
  if (!model.calls.has(part.path)) model.calls.set(part.path, []);
  if (name || !owner) model.calls.get(part.path).push(part);
  if (!form.children) for (const finding of form.findings) model.touched[finding]?.push(part);
  part.children = form.children?.map(([own, child], index) => grow(model, child, own, part, index));
  part.result = resultOf(part);
  return part;
}

for (const [number, model] of atlas.models.entries()) {
  model.findings = all(`.findings > [data-model="${number}"]`);
  model.section = all("nav .model")[number];
  model.touched = model.places.map(() => []); // for each finding, the ops that it changed
  model.calls = new Map(); // by a module's name, each part that draws it
  model.agreeing = new Set(model.agreeing);
  model.tree = grow(model, model.root, "", null, 0);
}

const lineOf = (part) => (part.owner ? [...lineOf(part.owner), part] : [part]);
const partAt = (model, places) => places.reduce((part, place) => (/^\d+$/.test(place) ? part?.children?.[place] : undefined), model.tree);
const modelOf = (finding) => atlas.models[finding.dataset.model];
const placesOf = (finding) => modelOf(finding).places[finding.dataset.finding].map((places) => partAt(modelOf(finding), places));
const findingsIn = (part) => part.form.findings.map((number) => part.model.findings[number]).filter(Boolean);

// A module that makes no op of its own is not drawn, so the one around it stands in.
function moduleAt(model, path, call = 0) {
  const calls = model.calls.get(path) ?? [];
  return calls[call] ?? calls.at(-1) ?? moduleAt(model, path.split(".").slice(0, -1).join("."));
}

// Return the modules that a rule's subjects name, or else the one in which results first differ.
function placesOfRule(rule) {
  const model = atlas.models[rule.dataset.of];
  const named = JSON.parse(rule.dataset.subjects).map((subject) => moduleAt(model, subject.split(/[/ ]/)[0])).filter((part) => part.owner);
  return named.length ? named : [moduleAt(model, model.diverges ?? "")];
}

function placeName(part) {
  if (part.name) return [part.path, part.form.visit].filter(Boolean).join(", ");
  const steps = lineOf(part).slice(1);
  const unnamed = steps.slice(steps.findLastIndex((step) => step.name) + 1).slice(-2);
  return [part.path, ...unnamed.map((step) => step.label)].filter(Boolean).join(" › ");
}

function placeWithin(finding, part) {
  const places = placesOf(finding);
  for (const around of lineOf(part).reverse()) {
    const found = places.findIndex((place) => lineOf(place).includes(around));
    if (found >= 0) return found;
  }
  return 0;
}

function neighbours(part, side) {
  if (!part.owner) return [];
  const [own, other] = side === "from" ? [1, 0] : [0, 1];
  const edges = part.owner.form.edges.filter((edge) => edge[own] === part.place);
  return edges.flatMap((edge) => part.owner.children[edge[other]] ?? neighbours(part.owner, side));
}
