// The edits of one image. They can be undone, and the browser keeps them until the image is decided.

export class Drafts {
  #prefix;
  #unstored = new Map();

  /** `folder` tells apart the logs and data sets that are served at one address. */
  constructor(folder) {
    this.#prefix = `blemish ${JSON.stringify(folder)} `;
  }

  ids() {
    const stored = Object.keys(localStorage).filter((key) => key.startsWith(this.#prefix));
    return [...new Set([...stored.map((key) => key.slice(this.#prefix.length)), ...this.#unstored.keys()])];
  }

  get(id) {
    return this.#unstored.get(String(id)) ?? JSON.parse(localStorage.getItem(this.#prefix + id));
  }

  set(id, draft) {
    this.delete(id);
    try {
      localStorage.setItem(this.#prefix + id, JSON.stringify(draft));
    } catch {
      this.#unstored.set(String(id), draft); // the storage is full
    }
  }

  delete(id) {
    this.#unstored.delete(String(id));
    localStorage.removeItem(this.#prefix + id);
  }
}

export class Work {
  /** The index of the chosen shape, or null. */
  chosen = null;
  /** The item's revision when the edits began. The server refuses them if it has had another since. */
  revision;
  #item;
  #drafts;
  #onChange;
  #states;
  #place = 0;

  /** `start` has the `shapes`, and the whole image's defect as `label`, before any edit. */
  constructor(item, start, drafts, onChange) {
    this.#item = item;
    this.#drafts = drafts;
    this.#onChange = onChange;
    this.#states = [start];
    this.revision = item.revision;
    const draft = drafts.get(item.id);
    if (draft?.digest !== item.digest) return void drafts.delete(item.id);
    this.revision = draft.revision;
    this.#place = this.#states.push(draft.state) - 1;
  }

  get shapes() {
    return this.#states[this.#place].shapes;
  }

  get label() {
    return this.#states[this.#place].label;
  }

  get isEdited() {
    return this.#place > 0;
  }

  get canRedo() {
    return this.#place < this.#states.length - 1;
  }

  change(changes, chosen = this.chosen) {
    this.#states.splice(this.#place + 1, Infinity, { ...this.#states[this.#place], ...changes });
    this.#goTo(this.#place + 1, chosen);
  }

  add(shape, isChosen = false) {
    this.change({ shapes: [...this.shapes, shape] }, isChosen ? this.shapes.length : null);
  }

  replaceChosen(shape) {
    this.change({ shapes: this.shapes.map((own, index) => (index === this.chosen ? shape : own)) });
  }

  remove(index = this.chosen) {
    if (index !== null) this.change({ shapes: this.shapes.filter((_, own) => own !== index) }, null);
  }

  choose(index) {
    this.chosen = index;
    this.#onChange();
  }

  undo() {
    if (this.isEdited) this.#goTo(this.#place - 1, null);
  }

  redo() {
    if (this.canRedo) this.#goTo(this.#place + 1, null);
  }

  #goTo(place, chosen) {
    this.#place = place;
    const { id, digest } = this.#item;
    if (place) this.#drafts.set(id, { digest, revision: this.revision, state: this.#states[place] });
    else this.#drafts.delete(id);
    this.choose(chosen);
  }
}
