// Panning and zooming the picture.
const picture = byId("picture");
const [nav, facts] = all("nav, aside");
const svg = picture.querySelector("svg");
const view = { x: 0, y: 0, scale: 1 };
const narrow = matchMedia("(max-width: 720px)"); // there the picture has its full height, and the page scrolls it
const MARGIN = 16;
const READABLE = 0.75; // below this scale the labels are too small

function place() {
  if (narrow.matches) view.y = MARGIN;
  picture.style.height = narrow.matches ? `${svg.height.baseVal.value * view.scale + 2 * MARGIN}px` : "";
  svg.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
}

function pan(dx, dy) {
  view.x += dx;
  view.y += dy;
  place();
}

function zoom(factor, x = picture.clientWidth / 2, y = picture.clientHeight / 2) {
  if (!factor) return frame([], 0);
  const scale = Math.min(4, Math.max(0.02, view.scale * factor));
  const ratio = scale / view.scale;
  view.scale = scale;
  pan((x - view.x) * (1 - ratio), (y - view.y) * (1 - ratio));
}

// Where to put the picture along one axis: with `middle` in the middle, but with no empty space beside a part that is cut off.
function offset(room, length, middle) {
  if (length <= room - 2 * MARGIN) return (room - length) / 2;
  return Math.min(MARGIN, Math.max(room - MARGIN - length, room / 2 - middle));
}

// Show the whole picture. If it is then too small to read, show the boxes, or as many of the first as fit.
function frame(boxes, smallest = READABLE) {
  if (!svg.children.length) return;
  const [width, height] = [svg.width.baseVal.value, svg.height.baseVal.value];
  const fitsHeight = narrow.matches ? Infinity : (picture.clientHeight - 2 * MARGIN) / height;
  const fit = Math.min(1.1, (picture.clientWidth - 2 * MARGIN) / width, fitsHeight);
  view.scale = Math.max(fit, smallest, 0.02);
  const centres = (boxes.length ? boxes : all(".node", svg)).map((box) => box.transform.baseVal[0].matrix);
  const middle = (axis, room) => {
    const values = centres.map((centre) => centre[axis] * view.scale);
    const near = values.filter((value) => Math.abs(value - values[0]) < room * 0.7);
    return (Math.min(...near) + Math.max(...near)) / 2;
  };
  view.x = offset(picture.clientWidth, width * view.scale, middle("e", picture.clientWidth));
  view.y = offset(picture.clientHeight, height * view.scale, middle("f", picture.clientHeight));
  place();
}

function reveal(box) {
  picture.scrollTo(0, 0);
  const [inner, outer] = [box, picture].map((part) => part.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom || inner.left < outer.left || inner.right > outer.right) frame([box]);
}

// scrollIntoView would move the whole page too, in a narrow window.
function scrollPaneTo(pane, item) {
  const [inner, outer] = [item, pane].map((part) => part.getBoundingClientRect());
  const top = pane.querySelector("#filter")?.getBoundingClientRect().bottom ?? outer.top; // the filter stays above the list
  const spare = Math.max(0, outer.bottom - top - inner.height);
  if (inner.top < top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - top - Math.min(spare / 3, 80);
}

// In a narrow window, scroll the page until the box lies between the breadcrumb and the facts.
function scrollPageTo(box, isNew) {
  if (isNew) document.querySelector("main").scrollIntoView();
  if (!box) return;
  const covered = (pane) => (pane.matches(".raised") ? pane.offsetHeight : 0);
  const [top, bottom] = [covered(nav) + byId("bar").offsetHeight, innerHeight - covered(facts)];
  const bounds = box.getBoundingClientRect();
  if (bounds.top < top || bounds.bottom > bottom) scrollBy(0, (bounds.top + bounds.bottom - top - bottom) / 2);
}

for (const control of all("[data-zoom]")) control.addEventListener("click", () => zoom(Number(control.dataset.zoom)));

let grip = null;
let dragged = false; // the click that ends a drag opens nothing
picture.addEventListener("pointerdown", (event) => ([grip, dragged] = [event, false]));
for (const ending of ["pointerup", "pointercancel"]) addEventListener(ending, () => (grip = null));
addEventListener("pointermove", (event) => {
  if (!grip || (!dragged && Math.hypot(event.clientX - grip.clientX, event.clientY - grip.clientY) < 4)) return;
  pan(event.clientX - grip.clientX, event.clientY - grip.clientY);
  [grip, dragged] = [event, true];
});
picture.addEventListener("wheel", (event) => {
  if (narrow.matches && !event.ctrlKey) return;
  event.preventDefault();
  const bounds = picture.getBoundingClientRect();
  zoom(Math.exp(-event.deltaY / 500), event.clientX - bounds.left, event.clientY - bounds.top);
}, { passive: false });
