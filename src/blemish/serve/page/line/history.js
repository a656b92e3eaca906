// Searching the log.

import { byId, element } from "../shared/dom.js";
import { ask, query } from "../shared/server.js";
import { Gallery } from "../shared/tiles.js";
import { pathOf, tileOf } from "./inspections.js";

const END_OF_MINUTE_MS = 59_999;

export class History {
  #gallery;

  /** A click on a result calls `open(id)`. */
  constructor(classes, open) {
    this.#gallery = new Gallery(byId("found"), (inspection) => tileOf(inspection, () => open(inspection.id), true));
    byId("known-classes").append(...classes.map((value) => element("option", { value })));
    byId("search").onsubmit = (event) => {
      event.preventDefault();
      this.search();
    };
    byId("search").elements.outcome.onchange = () => this.search();
  }

  search() {
    const { name, outcome, label, since, until } = Object.fromEntries(new FormData(byId("search")));
    const utc = (local, later = 0) => local && new Date(new Date(local).getTime() + later).toISOString();
    const wanted = {
      name: name.trim(),
      outcome,
      label: label.trim(),
      since: utc(since),
      until: utc(until, END_OF_MINUTE_MS),
    };
    this.#gallery.show((before, limit) => ask(`/inspections?${query({ ...wanted, before, limit })}`));
  }

  async update(id) {
    this.#gallery.update(await ask(pathOf(id)));
  }
}
