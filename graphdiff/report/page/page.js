"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const picture = document.getElementById("picture");
const svg = picture.querySelector("svg");
const filter = document.getElementById("filter");
const findings = all("#findings > li");
const view = { x: 0, y: 0, scale: 1 };
const READABLE = 0.75; // below this scale the labels are too small

function place() {
  if (svg) svg.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
}

function pan(dx, dy) {
  view.x += dx;
  view.y += dy;
  place();
}

function zoom(factor, x = picture.clientWidth / 2, y = picture.clientHeight / 2) {
  if (!factor) return svg && frame([svg], 0);
  const scale = Math.min(4, Math.max(0.02, view.scale * factor));
  const ratio = scale / view.scale;
  view.scale = scale;
  pan((x - view.x) * (1 - ratio), (y - view.y) * (1 - ratio));
}

// Bring elements into view. If they do not fit at a readable size, go to the first.
function frame(elements, smallest) {
  const origin = svg.getBoundingClientRect();
  const rects = elements.map((element) => element.getBoundingClientRect());
  const extent = (low, high) => [Math.min(...rects.map((r) => r[low])), Math.max(...rects.map((r) => r[high]))]
    .map((value) => (value - origin[low]) / view.scale);
  const [[left, right], [top, bottom]] = [extent("left", "right"), extent("top", "bottom")];
  const fit = Math.min(1.1, (picture.clientWidth - 32) / (right - left), (picture.clientHeight - 56) / (bottom - top));
  if (fit < smallest && elements.length > 1) return frame(elements.slice(0, Math.ceil(elements.length / 2)), smallest);
  view.scale = fit;
  view.x = picture.clientWidth / 2 - ((left + right) / 2) * fit;
  view.y = picture.clientHeight / 2 - 12 - ((top + bottom) / 2) * fit;
  place();
}

function mark(name, elements) {
  for (const element of all(`.${name}`)) element.classList.remove(name);
  for (const element of elements) element.classList.add(name);
}

function goTo(finding) {
  const boxes = finding.dataset.boxes.split(" ").map((id) => document.getElementById(id)).filter(Boolean);
  mark("current", [finding, ...boxes]);
  showFacts(null);
  finding.scrollIntoView({ block: "nearest" });
  if (boxes.length) frame(boxes, READABLE);
}

function step(by) {
  const shown = findings.filter((finding) => !finding.hidden);
  const now = shown.findIndex((finding) => finding.classList.contains("current"));
  const next = shown[Math.min(shown.length - 1, Math.max(0, now + by))];
  if (!next) return;
  next.querySelector("button").focus();
  goTo(next);
}

function showFacts(node) {
  mark("chosen", node ? [node] : []);
  for (const section of all("aside section")) section.hidden = section.id !== `facts-${node?.id}`;
}

for (const finding of findings) finding.querySelector("button").addEventListener("click", () => goTo(finding));
for (const button of all("[data-zoom]")) button.addEventListener("click", () => zoom(Number(button.dataset.zoom)));
for (const title of all("svg title")) title.remove(); // Graphviz's tooltips only repeat our ids
for (const node of all("svg .node")) {
  node.setAttribute("tabindex", "0");
  node.setAttribute("role", "button");
  node.addEventListener("focus", () => {
    picture.parentElement.scrollTo(0, 0);
    if (node.matches(":focus-visible")) frame([node], 0);
    showFacts(node);
  });
}

filter?.addEventListener("input", () => {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const finding of findings) {
    finding.hidden = !words.every((word) => finding.textContent.toLowerCase().includes(word));
  }
  document.getElementById("no-match").hidden = findings.some((finding) => !finding.hidden);
});

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = now === "dark" ? "light" : "dark";
});

let grip = null;
picture.addEventListener("pointerdown", (event) => {
  grip = event;
  showFacts(event.target.closest(".node"));
});
addEventListener("pointerup", () => (grip = null));
addEventListener("pointermove", (event) => {
  if (!grip) return;
  pan(event.clientX - grip.clientX, event.clientY - grip.clientY);
  grip = event;
});
picture.addEventListener("wheel", (event) => {
  event.preventDefault();
  const bounds = picture.getBoundingClientRect();
  zoom(Math.exp(-event.deltaY / 500), event.clientX - bounds.left, event.clientY - bounds.top);
}, { passive: false });

const keys = {
  j: () => step(1),
  k: () => step(-1),
  "/": () => filter?.focus(),
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: () => zoom(0),
  ArrowLeft: () => pan(60, 0),
  ArrowRight: () => pan(-60, 0),
  ArrowUp: () => pan(0, 60),
  ArrowDown: () => pan(0, -60),
  Escape: () => showFacts(null),
};
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === filter) {
    if (event.key === "Escape") filter.blur();
    if (event.key !== "Enter") return;
    event.preventDefault();
    step(1);
  } else if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
});

if (svg) {
  frame([svg], 0);
  if (view.scale < READABLE * 0.7 && findings.length) goTo(findings[0]);
}
