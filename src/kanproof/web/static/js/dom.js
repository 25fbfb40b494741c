// Building elements, and bringing the page into line with freshly built ones.
// Text only ever becomes a text node, so nothing that a card says can become markup.

const SVG = new Set(["svg", "path"]);
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)/g;
const REORDERINGS = /[\u202a-\u202e\u2066-\u2069]/g; // they make text read as something else
// In code, all that cannot be seen is shown: controls, direction marks, odd spaces and blanks.
const UNSEEN = /((?![ \t\n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}])/u;

/**
 * h("a.tile.new", { href, onclick }, ...children). Beside attributes, the properties take:
 * `key`, which tells siblings apart; `style`, an object; `value`, a field's first value; and
 * `once`, a function that gives costly children, and is not called again for the same key.
 */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const { key, style = {}, value, once, class: extra, ...attributes } = properties ?? {};
  const names = [...classes, extra].flat().filter(Boolean);
  if (names.length) element.setAttribute("class", names.join(" "));
  Object.assign(element, { key, once, handlers: {} });
  for (const [name, setting] of Object.entries(style)) element.style.setProperty(name, setting);
  for (const [name, setting] of Object.entries(attributes)) set(element, name, setting);
  if (once) element.dataset.once = "";
  append(element, tag === "code" ? children.flat(Infinity).map(visible) : children);
  if (value !== undefined) element.value = value;
  return element;
}

function set(element, name, setting) {
  if (name.startsWith("on")) element[name] = element.handlers[name] = setting;
  else if (setting === true) element.setAttribute(name, "");
  else if (setting !== false && setting != null) element.setAttribute(name, setting);
}

function append(element, children) {
  for (const child of children.flat(Infinity)) {
    if (!child && child !== 0) continue;
    element.append(typeof child === "string" ? plain(child) : child);
  }
}

const plain = (text) => text.replace(ESCAPES, "").replace(REORDERINGS, "");

/** Code, with a mark in place of each character that cannot be seen. */
export function visible(code) {
  if (typeof code !== "string") return code;
  const name = (mark) => `U+${mark.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return code.split(UNSEEN).map((piece, n) => (n % 2 ? h("mark", null, name(piece)) : piece));
}

/** Make `root` hold `children`, keeping focus, scrolling and whatever is being typed. */
export function render(root, ...children) {
  patchChildren(root, h("div", null, children));
  for (const element of root.querySelectorAll("[data-once]:empty")) {
    append(element, [element.once()]);
  }
}

function patchChildren(parent, fresh) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = [...fresh.childNodes].map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function identity(node) {
  return `${node.nodeName} ${node.key ?? node.classList?.[0]}`;
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!fresh.once) {
    const chosen = fresh.value;
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
    if (old.tagName === "SELECT") old.value = chosen;
  }
  return old;
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const setting = fresh.getAttribute(name);
    if (name === "open" || old.getAttribute(name) === setting) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (setting === null) old.removeAttribute(name);
    else old.setAttribute(name, setting);
  }
  for (const name of Object.keys(old.handlers)) old[name] = null;
  Object.assign(old, fresh.handlers, { handlers: fresh.handlers });
}
