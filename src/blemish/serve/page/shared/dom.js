// Building the page. Text from images and users only ever enters it as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const joined = (...texts) => texts.filter(Boolean).join(" · ");

const warnings = new Map();

/** Replace the warnings of one source, at the top of the page. */
export function warn(source, ...lines) {
  if (String(warnings.get(source) ?? "") === String(lines)) return;
  warnings.set(source, lines);
  byId("warnings").replaceChildren(...[...warnings.values()].flat().map((line) => element("p", {}, line)));
}

/** Show the <main> with this id, and mark its button in the header. */
export function showView(name) {
  for (const view of document.querySelectorAll("main")) {
    view.hidden = view.id !== name;
    byId(`to-${view.id}`).ariaCurrent = String(!view.hidden);
  }
}

export function showBanner(banner, { kind = "", title, text = "", facts = "" }) {
  banner.className = `verdict ${kind}`;
  banner.replaceChildren(element("b", {}, title), text, element("small", {}, facts));
}
