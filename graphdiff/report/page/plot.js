// The plot of each module's distance in forward order, on a log scale. One run is chosen, and the others lie behind it.
const plot = byId("plot");
const MOST_TICKS = 5;
const CROWDED = 120; // with more points than this, they are drawn smaller
let plotted = []; // the chosen run's points, each with its part
let chosenRun = null; // if the reader chose another than the usual one

const usualRun = ({ runs }) => runs.find((run) => run.differs) ?? runs[0];
const shortNumber = (value) => (value >= 0.001 || !value ? String(value) : value.toExponential());

// Zero has no logarithm, so it gets a row of its own beneath the scale.
function logScale(runs) {
  const values = runs.flatMap((run) => [run.tolerance, ...run.points.map(([, value]) => value)]).filter(Boolean);
  const powers = values.map(Math.log10).sort((a, b) => a - b);
  const high = Math.max(0, Math.ceil((powers.at(-1) ?? 0) - 0.3)); // unrelated results are 1.4 apart
  const low = Math.max(high - 20, Math.min(high - 2, Math.floor(powers[0] ?? 0)));
  const stride = Math.ceil((high - low + 1) / MOST_TICKS);
  const ticks = Array.from({ length: Math.floor((high - low) / stride) + 1 }, (_, number) => Number(`1e${high - number * stride}`));
  const y = (value) => (value === null ? 0 : value ? Math.min(86, Math.max(0, 4 + (82 * (high - Math.log10(value))) / (high - low))) : 100);
  return { y, ticks: [...ticks, 0] };
}

function drawCurve(run, x, y, kind) {
  const steps = run.points.map(([position, value], number) => {
    if (!run.isCumulative) return `M${x(position)} 100V${y(value)}`;
    return `${number ? "L" : "M"}${x(position)} ${y(value)}`;
  });
  return element("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, element("path", { class: kind, d: steps.join("") }));
}

function drawRule(y, kind, label) {
  const side = kind === "limit" ? { x: "100%", dy: -3 } : { x: -8, dy: 4 };
  return element("g", { class: kind, "aria-hidden": true },
    element("line", { x1: 0, x2: "100%", y1: `${y}%`, y2: `${y}%` }), element("text", { y: `${y}%`, ...side }, label));
}

function drawPoint(model, run, [position, value], x, y) {
  const [path, call] = model.plot.axis[position];
  const hasParted = plotted.some((point) => point.isFirst);
  const isOver = run.differs && (value === null || value > (run.tolerance ?? 0));
  const isFirst = isOver && path === run.diverges && !hasParted;
  const isFar = isOver && (run.tolerance || !run.diverges || hasParted || isFirst); // real weights leave rounding before the first
  const name = `${path || "outputs"}${call ? `, call ${call + 1}` : ""}`;
  const label = `${name}: ${value === null ? "other shapes, or not finite" : shortNumber(value)}${isFirst ? ", the first to differ" : ""}`;
  const kind = ["point", isFar ? "error" : run.differs || !run.tolerance || value <= run.tolerance ? "agrees" : "", isFirst && "first"];
  const dot = element("circle", { class: kind.filter(Boolean).join(" "), cx: `${x(position)}%`, cy: `${y(value)}%`, tabindex: -1, role: "button", "aria-label": label });
  const point = { dot, label, isFirst, value, part: moduleAt(model, path, call) };
  onPress(dot, () => visit(point.part));
  dot.addEventListener("focus", () => readOut(point));
  plotted.push(point);
  return dot;
}

// Only one point is a stop for Tab, and the arrows move on from it.
function readOut(point) {
  byId("readout").replaceChildren(...breakable(point.label));
  for (const other of all(".point.read")) other.setAttribute("tabindex", -1);
  point.dot.setAttribute("tabindex", 0);
  mark("read", [point.dot]);
}

function drawRun(model, run) {
  const { axis, runs } = model.plot;
  const { y, ticks } = logScale(runs);
  const x = (position) => (100 * (position + 0.5)) / axis.length;
  const behind = runs.filter((other) => other !== run && other.isCumulative);
  plotted = [];
  chosenRun = run === usualRun(model.plot) ? null : run;
  byId("chart").replaceChildren(element("svg", { class: run.points.length > CROWDED ? "crowded" : "" },
    ...ticks.map((tick) => drawRule(y(tick), "tick", shortNumber(tick))),
    ...(run.tolerance ? [drawRule(y(run.tolerance), "limit", "tolerance")] : []),
    ...behind.map((other) => drawCurve(other, x, y, "behind")), drawCurve(run, x, y, "curve"),
    ...run.points.map((point) => drawPoint(model, run, point, x, y))));
  byId("caption").textContent = run.caption;
  byId("ends").replaceChildren(...[axis[0][0] || "outputs", "forward order →", axis.at(-1)[0] || "outputs"].map((text) => element("span", {}, text)));
  byId("ends").hidden = axis.length < 2;
  for (const [number, chooser] of all("#runs button").entries()) chooser.setAttribute("aria-pressed", runs[number] === run);
  const largest = plotted.reduce((best, point) => (point.value > best.value ? point : best));
  readOut(plotted.find((point) => point.isFirst) ?? (run.isCumulative ? plotted.at(-1) : largest));
}

function drawPlot(model) {
  plot.hidden = !model.plot;
  plotted = [];
  if (!model.plot) return;
  const { runs } = model.plot;
  byId("runs").replaceChildren(...runs.map((run) =>
    button({ class: run.differs ? "error" : "" }, () => chooseRun(model, run), `${run.isCumulative ? (run.differs ? "≠ " : "= ") : ""}${run.name}`)));
  drawRun(model, usualRun(model.plot));
}

function chooseRun(model, run) {
  drawRun(model, run);
  const address = new URLSearchParams(location.hash.slice(1));
  address.delete("run");
  remember(model, Object.fromEntries(address));
}

function markInPlot(part) {
  const inside = plotted.filter((point) => part.owner && lineOf(point.part).includes(part));
  mark("within", inside.map((point) => point.dot));
}

// Points are small and may lie close, so the pointer takes the nearest.
function nearestPoint({ clientX, clientY }) {
  const area = byId("chart").firstChild.getBoundingClientRect();
  const away = ({ dot }) => Math.hypot(area.left + dot.cx.baseVal.value - clientX, area.top + dot.cy.baseVal.value - clientY);
  return plotted.reduce((best, point) => (away(point) < away(best) ? point : best));
}

byId("chart").addEventListener("pointermove", (event) => readOut(nearestPoint(event)));
byId("chart").addEventListener("click", (event) => {
  const point = (!event.detail && plotted.find(({ dot }) => dot === event.target)) || nearestPoint(event); // a screen reader gives no position
  readOut(point);
  visit(point.part);
});
byId("chart").addEventListener("keydown", (event) => {
  const at = plotted.findIndex(({ dot }) => dot === event.target);
  const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: plotted.length - 1 }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  plotted[next]?.dot.focus();
});
