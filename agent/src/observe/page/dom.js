// Builds and updates elements. Text only ever becomes text nodes, so no payload can become markup.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "circle", "rect", "text", "title"]);

function setAttribute(element, name, value) {
  // The content security policy forbids the attribute, but not the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** `h("a.node.up", {href}, child, ...)`. The attributes are optional; null and false children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" ").trim());
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) setAttribute(element, name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** Gives `parent` these children, changing only what differs, so that focus, selection and scrolling stay. */
export function update(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  wanted.forEach((next, index) => {
    const current = parent.childNodes[index];
    if (!current) parent.append(next);
    else if (current.nodeName !== next.nodeName) current.replaceWith(next);
    else if (current instanceof Text) {
      if (current.data !== next.data) current.data = next.data;
    } else {
      for (const name of current.getAttributeNames()) {
        if (!next.hasAttribute(name)) current.removeAttribute(name);
      }
      for (const { name, value } of next.attributes) {
        if (current.getAttribute(name) !== value) setAttribute(current, name, value);
      }
      update(current, [...next.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export const byId = (id) => document.getElementById(id);
