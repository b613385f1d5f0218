// Describes elements, and patches the document to match, so that focus and selection outlast a refresh.
// A string becomes a text node. Nothing here parses HTML, and the page's policy forbids it.

const SVG = 'http://www.w3.org/2000/svg';
const drawn = new WeakMap();

// h describes an element, named as 'tag.class.class'. Children may be text, elements, lists or nothing.
// Props are attributes, but for key, style (an object) and handlers (onclick and so on).
export function h(name, ...children) {
  const [tag, ...classes] = name.split('.');
  const first = children[0];
  const props = first?.constructor === Object && !first.tag ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(' ') || null;
  return { tag, props, children };
}

// render makes the children of parent match. A real element among them is kept as it is.
export function render(parent, ...children) {
  const wanted = children.flat(Infinity).filter(child => child || child === 0);
  const keyed = new Map(), loose = [];
  for (const node of parent.childNodes) {
    const key = drawn.get(node)?.key;
    if (key != null) keyed.set(key, node);
    else if (drawn.has(node) || node.nodeType === Node.TEXT_NODE) loose.push(node);
  }
  const nodes = wanted.map(child => {
    if (child instanceof Node) return child;
    const key = child.props?.key, old = key == null ? loose.shift() : keyed.get(key);
    keyed.delete(key);
    return child.tag ? element(parent, old, child) : text(old, String(child));
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function text(old, data) {
  if (old?.nodeType !== Node.TEXT_NODE) return document.createTextNode(data);
  if (old.data !== data) old.data = data;
  return old;
}

function element(parent, node, { tag, props, children }) {
  if (node?.localName !== tag) node = tag === 'svg' || parent.namespaceURI === SVG ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const before = drawn.get(node) ?? {};
  for (const name in { ...before, ...props }) {
    const value = props[name];
    if (value === before[name] || name === 'key') continue;
    if (name.startsWith('on')) node[name] = value;
    else if (name === 'style') for (const property in { ...before.style, ...value }) node.style.setProperty(property, value?.[property] ?? '');
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? '' : value);
  }
  drawn.set(node, props);
  render(node, children);
  return node;
}

// make returns a real element.
export const make = description => element(document.body, null, description);
