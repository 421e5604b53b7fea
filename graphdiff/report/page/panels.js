// The outline of the modules, and the facts of the chosen part.
const MOST_LINKS = 12;
const ONE_SIDED = { added: "+ added: only the new model has this", removed: "− removed: only the old model had this" };

const hasNews = (part) => Boolean(part.form.changes || part.form.weights);
const resultMark = (part) => element("span", { class: `result ${part.result}` }, resultText(part));

function factsTable({ facts, status }) {
  const rows = facts.map(([name, old, now]) => element("tr", { class: now === undefined ? "" : "differs" },
    element("th", { scope: "row" }, name),
    ...(now === undefined ? [element("td", { colspan: 2 }, old)] : [element("td", {}, old), element("td", {}, now)])));
  const heads = ["fact", "old", "new"].map((head) => element("th", { scope: "col" }, head));
  const caption = ONE_SIDED[status] ? [element("caption", { class: "sign" }, ONE_SIDED[status])] : [];
  return element("table", { class: status }, ...caption, ...(facts.some((row) => row.length > 2) ? [element("tr", {}, ...heads)] : []), ...rows);
}

function findingLinks(part) {
  const items = findingsIn(part);
  const links = items.slice(0, MOST_LINKS).map((item) =>
    element("li", {}, button({ class: "link" }, () => goTo(item, placeWithin(item, part)), item.querySelector(".title").textContent)));
  const more = items.length > MOST_LINKS ? [element("li", {}, `… and ${items.length - MOST_LINKS} more`)] : [];
  return element("ul", { "aria-label": "Findings here" }, ...links, ...more);
}

function drawFacts(part) {
  const title = part.name ? placeName(part) : [part.path, part.label].filter(Boolean).join(" / ");
  const sources = part.form.sources.map(([purpose, line, text]) =>
    element("p", { class: "source" }, `${purpose} ${line}`, element("code", {}, text)));
  const close = button({ id: "close", "aria-label": "Close the facts" }, () => facts.classList.remove("raised"), "×");
  facts.replaceChildren(close, element("section", {},
    element("h3", {}, title, " ", resultMark(part)), factsTable(part.form), ...sources, ...(part.owner ? [findingLinks(part)] : [])));
  facts.scrollTop = 0;
}

function outlineRow(part) {
  const { form } = part;
  const inner = part.children?.filter((child) => child.children || child.name) ?? [];
  const list = element("ul", {});
  const toggle = button({ class: "toggle", "aria-expanded": false, "aria-label": `Contents of ${part.label}` }, () => part.expand(!list.children.length));
  part.expand = (wanted) => {
    if (wanted !== list.children.length > 0) list.replaceChildren(...(wanted ? inner.map(outlineRow) : []));
    toggle.setAttribute("aria-expanded", wanted);
  };
  const changes = form.status === "changed" ? `${form.changes} changed` : form.status;
  part.row = button({ class: `part ${form.status}` }, () => visit(part),
    element("b", {}, part.label), " ",
    element("span", { class: "sign" }, form.changes ? changes : ""), " ",
    resultMark(part), " ",
    element("span", { class: "moved" }, form.weights ?? ""), " ",
    element("span", { class: "about" }, [form.visit, form.kind !== part.label && form.kind, form.costs].filter(Boolean).join(" · ")));
  return element("li", {}, inner.length ? toggle : element("span", {}), part.row, list);
}

// It starts unfolded for as long as only one module holds all that is of interest.
function drawOutline(model) {
  byId("outline").replaceChildren(outlineRow(model.tree));
  for (let open = [model.tree]; open.length === 1; ) {
    open[0].expand(true);
    open = open[0].children.filter((child) => child.children && (hasNews(child) || !hasNews(model.tree)));
    if (!open[0]?.name) break; // like blocks stay folded
  }
}
