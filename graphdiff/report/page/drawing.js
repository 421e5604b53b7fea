// One module's picture. Names only ever become text nodes.
function drawBox([x, y, width, height], kind, lines, name, action) {
  const top = 4.5 - 7 * (lines.length - 1);
  const box = element("g", { class: `node ${kind}`, transform: `translate(${x} ${y})`, tabindex: 0, role: "button", "aria-label": name },
    element("rect", { x: -width / 2, y: -height / 2, width, height, rx: 6 }),
    ...lines.map((line, row) => element("text", { y: top + 14 * row, class: row ? "minor" : "" }, line)));
  box.addEventListener("click", () => dragged || action());
  onPress(box, action);
  box.addEventListener("focus", () => box.matches(":focus-visible") && reveal(box));
  return box;
}

function drawBadge([, , width, height], part) {
  return element("g", { class: "badge", transform: `translate(${width / 2 - 4} ${4 - height / 2})` },
    element("title", {}, resultText(part)),
    element("rect", { x: -9, y: -9, width: 18, height: 18, rx: 9 }),
    element("text", { y: 4.5 }, part.result === "agrees" ? "=" : "≠"));
}

function drawEdge(points, status) {
  const [x, y, tipX, tipY] = points.slice(-4);
  const angle = (Math.atan2(tipY - y, tipX - x) * 180) / Math.PI;
  return element("g", { class: `edge ${status}` },
    element("path", { d: `M${points.slice(0, 2)}C${points.slice(2)}` }),
    element("path", { class: "head", d: "M0 -3.5L10 0L0 3.5Z", transform: `translate(${tipX} ${tipY}) rotate(${angle})` }));
}

function drawPicture(module) {
  const layout = atlas.layouts?.[module.form.layout];
  if (!layout) return;
  const [width, height, boxes, splines] = layout;
  const edges = module.form.edges.map(([source, target, status]) => drawEdge(splines[`${source} ${target}`], status));
  const inner = module.children.map((part, place) => {
    const { form } = part;
    const name = cut(part.label, 48);
    const lines = part.children ? [`${SIGNS[form.status]}${name} ›`, ...form.lines] : [form.title, ...(part.name ? [name] : []), ...form.lines];
    const kind = [form.status, part.children && "module", form.weights && "moved", part.result].filter(Boolean).join(" ");
    part.box = drawBox(boxes[place], kind, lines, [...lines, resultText(part)].filter(Boolean).join(", "), () => visit(part));
    if (part.result) part.box.append(drawBadge(boxes[place], part));
    return part.box;
  });
  const outer = module.form.outside.map((side, place) => {
    const parts = [...new Set(neighbours(module, side))];
    const names = parts.map((part) => (part.name ? part.path : part.label));
    const more = names.length > 1 ? ` +${names.length - 1}` : "";
    const text = `${side} ${names[0].length > 26 ? `…${names[0].slice(-25).replace(/^\./, "")}` : names[0]}${more}`;
    return drawBox(boxes[inner.length + place], "stretch", [text], `${side} ${names.join(", ")}`, () => visit(parts[0]));
  });
  svg.setAttribute("width", width);
  svg.setAttribute("height", height);
  svg.replaceChildren(...edges, ...inner, ...outer);
}
