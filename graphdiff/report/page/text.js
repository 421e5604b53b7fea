// What every page has, with or without a model: elements, line breaks in names, and the theme.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const DRAWN = ["svg", "g", "rect", "text", "path", "title", "line", "circle"];
const AFTER_DOT = /(?<=[^\d.]\.)(?=[\w{])|(?<=\d\.)(?=[^\W\d])|(?<=\w\/)(?=\w)/; // but not inside a number

// A browser breaks a line only at spaces, and else inside a word.
const breakable = (text) => text.split(AFTER_DOT).flatMap((piece, number) => (number ? [document.createElement("wbr"), piece] : [piece]));

function element(tag, attributes, ...content) {
  const isDrawn = DRAWN.includes(tag);
  const made = isDrawn ? document.createElementNS(document.querySelector("#picture svg").namespaceURI, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...content.flatMap((item) => (typeof item === "string" && !isDrawn && tag !== "option" ? breakable(item) : [item])));
  return made;
}

function button(attributes, action, ...content) {
  const made = element("button", { type: "button", ...attributes }, ...content);
  made.addEventListener("click", action);
  return made;
}

// Make a drawn element answer to the keys that press a button.
function onPress(drawn, action) {
  drawn.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action();
  });
}

function mark(name, elements) {
  for (const marked of all(`.${name}`)) marked.classList.remove(name);
  for (const marked of elements) marked?.classList.add(name);
}

for (const holder of all(":is(header, nav, #overview) *")) {
  for (const node of [...holder.childNodes]) {
    if (node.nodeType === Node.TEXT_NODE && AFTER_DOT.test(node.data)) node.replaceWith(...breakable(node.data));
  }
}

// A notebook's frame has no storage, and throws.
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

const root = document.documentElement;
root.dataset.theme = stored((storage) => storage.getItem("graphdiff-theme")) ?? "";
byId("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  stored((storage) => storage.setItem("graphdiff-theme", root.dataset.theme));
});
