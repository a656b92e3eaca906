// Small pictures that open in the editor, and a list of them that grows on request.

import { element, warn } from "./dom.js";

const PAGE_LENGTH = 48;

/** `picture` is the picture's address, if there is one. Each of the `notes` is a line under the caption. */
export function tile({ picture, kind, caption, title, notes = [] }, onclick) {
  const image = picture ? element("img", { src: `${picture}?longest=240`, alt: "", loading: "lazy" }) : element("div");
  const lines = notes.filter(Boolean).map((note) => element("small", {}, note));
  return element(
    "button",
    { className: `tile ${kind}`, title, onclick },
    image,
    element("span", {}, caption),
    ...lines,
  );
}

export class Gallery {
  #tiles = element("div", { className: "tiles wide" });
  #more = element("button", { hidden: true }, "Show more");
  #nothing = element("p", { hidden: true }, "Nothing was found.");
  #tileOf;
  #made = new Map();
  #load;

  constructor(container, tileOf) {
    this.#tileOf = tileOf;
    container.append(this.#tiles, this.#nothing, this.#more);
  }

  /** List the items that `load(lastId, limit)` returns, a page at a time. */
  show(load) {
    this.#load = load;
    return this.#add(load);
  }

  /** Draw an item again, in its place, if it is listed. */
  update(item) {
    const old = this.#made.get(item.id);
    old?.replaceWith(this.#made.set(item.id, this.#tileOf(item)).get(item.id));
  }

  async #add(load, lastId) {
    this.#more.hidden = true;
    try {
      const items = await load(lastId, PAGE_LENGTH);
      if (load !== this.#load) return; // a later search has begun
      if (lastId === undefined) this.#made.clear();
      for (const item of items) this.#made.set(item.id, this.#tileOf(item));
      this.#tiles.replaceChildren(...this.#made.values());
      this.#nothing.hidden = this.#made.size > 0;
      this.#more.hidden = items.length < PAGE_LENGTH;
      this.#more.onclick = () => this.#add(load, items.at(-1).id);
      warn("gallery");
    } catch (error) {
      warn("gallery", `The list could not be loaded: ${error.message}`);
    }
  }
}
