// The address names what is open, so that a link leads there and Back leads to the place before.
let isFollowing = false;

function remember(model, address) {
  if (isFollowing || location.protocol === "about:") return; // a notebook's frame has no address
  const named = model && atlas.models.length > 1 && { model: model.name };
  const run = model?.plot?.runs.includes(chosenRun) && { run: chosenRun.name };
  const text = `#${new URLSearchParams({ ...named, ...address, ...run })}`;
  if (text !== (location.hash || "#")) history.pushState(null, "", text);
}

function addressOf(part) {
  if (part.name && moduleAt(part.model, part.path) === part) return { module: part.path };
  return { at: lineOf(part).slice(1).map((step) => step.place).join(".") };
}

// Open the place that an address names, or else the nearest one. Return whether the place exists.
function openAddress(address) {
  const named = atlas.models.find((other) => other.name === address.get("model"));
  const model = named ?? atlas.models[0];
  const [finding, path, at] = ["finding", "module", "at"].map((key) => address.get(key));
  const isLost = address.has("model") && !named && atlas.models.length > 1;
  if (isLost || [finding, path, at, named ?? null].every((value) => value === null)) {
    showStart();
    return !isLost && [...address.keys()].every((key) => key === "model" || key === "run");
  }
  const item = /^\d+$/.test(finding) && model.findings[finding - 1];
  if (item) {
    const place = Number(address.get("place") ?? 1) - 1;
    goTo(item, Math.trunc(place) || 0);
    return now.place === place;
  }
  const part = path === null ? partAt(model, at ? at.split(".") : []) : moduleAt(model, path);
  if (part?.owner) visit(part);
  else visitModel(model);
  return finding === null && Boolean(part) && (path === null || part.path === path);
}

// Plot the run of this name, or else the usual one. Return whether the run exists.
function openRun(name) {
  const model = now.module?.model;
  if (!model?.plot) return name === null;
  const run = model.plot.runs.find((own) => own.name === name) ?? usualRun(model.plot);
  if (run !== (chosenRun ?? usualRun(model.plot))) drawRun(model, run);
  return name === null || run.name === name;
}

function follow() {
  const address = new URLSearchParams(location.hash.slice(1));
  isFollowing = true;
  const hasPlace = openAddress(address);
  const hasRun = openRun(address.get("run"));
  isFollowing = false;
  if (hasPlace && hasRun) return;
  const place = [...address].map((entry) => entry.filter(Boolean).join(" ")).join(", ");
  byId("notice").replaceChildren(...breakable(`This report has no “${cut(place, 200)}”, so it shows the nearest place.`));
  scrollTo(0, 0);
}
