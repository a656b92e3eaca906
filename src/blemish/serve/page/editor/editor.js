// The editor of the review page and of `blemish label`: one image after another, each to be decided.

import { byId, showBanner } from "../shared/dom.js";
import { ask } from "../shared/server.js";
import { decisionOf } from "../shared/words.js";
import { Canvas } from "./canvas.js";
import { DECISIONS } from "./decisions.js";
import { EDITS } from "./edits.js";
import { listenToKeys } from "./keys.js";
import { buildPanel, renderPanel } from "./panel.js";
import { confirmed } from "./question.js";
import { Drafts, Work } from "./work.js";

const LOOKING_MS = 350; // a key that comes sooner after the picture was meant for the one before

export class Editor {
  item = null;
  settings = null;
  work = null;
  /** The class of the next defect. */
  pen = null;
  addedClasses = new Set();
  notice = "";
  /** The last decision in words, so that a slip is noticed. */
  lastSaved = "";
  /** The queue that is being worked through, or null for a single image. */
  queue = null;
  /** False while an image is being loaded or saved. */
  isReady = true;
  /** Whether the picture is on the screen. One that is not can only be skipped or discarded. */
  isSeen = false;
  #drafts;
  #visited = [];
  #leave = null;
  #turn = 0;

  /**
   * `source` is where the images come from:
   * - `folder` names it, and `queues` maps each queue to its title;
   * - `path(id)` is an image's address, `load(id)` its item, and `next(queue, afterId)` the id that follows;
   * - `banner(item)` and `emptyBanner(queue)` say what to show above the picture;
   * - `hasLimits` says whether a part with defects can pass.
   */
  constructor(root, source) {
    this.source = source;
    this.#drafts = new Drafts(source.folder);
    buildPanel(root, this);
    this.canvas = new Canvas(byId("editor"), this);
    listenToKeys(root, this);
  }

  get classes() {
    const used = [this.work?.label, ...(this.work?.shapes ?? []).map((shape) => shape.label)];
    return [...new Set([...(this.settings?.classes ?? []), ...this.addedClasses, ...used.filter(Boolean)])];
  }

  get mayBeAcceptable() {
    if (!this.source.hasLimits || !this.isSeen || !this.work.shapes.length) return false;
    return this.settings.tools.includes("outline");
  }

  get otherDrafts() {
    return this.#drafts.ids().filter((id) => id !== String(this.item?.id));
  }

  /** Work through a queue: by default the last one, from the image that was in hand. */
  openQueue(queue) {
    const resumed = !queue && this.queue && this.item?.id;
    this.queue = queue ?? this.queue ?? Object.keys(this.source.queues)[0];
    this.#leave = null;
    return this.#step((turn) => (resumed ? this.#show(resumed, turn) : this.#showNext(undefined, turn)));
  }

  /** Open one image, and call `leave` when it is decided or skipped. */
  openOne(id, leave) {
    [this.queue, this.#leave] = [null, leave];
    this.#clear();
    return this.#step((turn) => this.#show(id, turn));
  }

  /** Take up an image that has arrived in an empty queue. The image in hand is never replaced. */
  async refresh() {
    const isIdle = () => this.queue && !this.item && this.isReady;
    if (isIdle() && (await this.source.next(this.queue)) !== undefined && isIdle()) this.openQueue(this.queue);
  }

  act(action, value) {
    this.notice = "";
    if (action === "confirm" && this.canvas.isSketching) return this.canvas.closeOutline();
    if (action in EDITS) {
      if (this.isSeen) EDITS[action](this, value);
      return this.render();
    }
    if (!this.isReady) return;
    this.canvas.closeOutline();
    if (action === "openQueue") this.openQueue(value);
    else if (action === "openDraft") this.#step((turn) => this.#openDraft(turn));
    else if (action === "back") this.#step((turn) => this.#goBack(turn));
    else if (action === "skip" && this.item) this.#step((turn) => this.#skip(turn));
    else if (this.isSeen || (this.item && action === "discard")) this.#step((turn) => this.#decide(action, turn));
  }

  render() {
    const hints = this.isSeen && !this.settings.proposes ? (this.item.result?.detections ?? []) : [];
    this.canvas.draw(this.isSeen ? this.work : null, hints);
    renderPanel(this);
  }

  /** Do something that waits for the server. A later step takes over, and this one then shows nothing more. */
  async #step(action) {
    const turn = ++this.#turn;
    this.canvas.closeOutline();
    this.isReady = false;
    this.render();
    try {
      await action(turn);
    } catch (error) {
      if (turn === this.#turn) this.notice = error.message;
    }
    if (turn !== this.#turn) return;
    this.isReady = true;
    this.render();
  }

  async #decide(action, turn) {
    const { item, work } = this;
    const [path, review] = (await DECISIONS[action](this)) ?? [];
    if (!path) return;
    const { shapes } = work;
    const saved = await this.#send(item.id, path, review, work);
    this.lastSaved = saved ? `Saved as ${decisionOf(saved)}: ${item.name.split(/[/\\]/).at(-1)}` : "";
    if (shapes === work.shapes) this.#drafts.delete(item.id); // edits that were made while a slow server saved are kept
    if (turn !== this.#turn) return;
    this.#visited.push(item.id);
    this.#clear();
    await (this.#leave ? this.#leave(item.id) : this.#showNext(item.id, turn));
  }

  /** Save a decision, and return it as saved. If another came first, ask which is to stand. */
  async #send(id, path, review, work) {
    const put = (revision) =>
      ask(`${this.source.path(id)}/${path}?revision=${revision}`, { method: "PUT", body: JSON.stringify(review) });
    for (let { revision } = work; ;) {
      try {
        return await put(revision);
      } catch (error) {
        if (error.status !== 409) throw new Error(`Not saved: ${error.message}`);
      }
      const theirs = await this.source.load(id);
      const text = `Somebody else has decided this image in the meantime: ${decisionOf(theirs)}. Yours is not saved.`;
      if (!(await confirmed(text, "Replace it with mine", "Keep theirs"))) return;
      revision = theirs.revision;
    }
  }

  async #skip(turn) {
    const { id } = this.item;
    if (this.#leave) return this.#leave(id);
    await this.#showNext(id, turn);
    if (this.item?.id === id) this.notice = "Nothing else waits in this queue.";
    else this.#visited.push(id);
  }

  async #goBack(turn) {
    if (this.#leave) return this.#leave(this.item?.id);
    if (!this.#visited.length) return;
    await this.#show(this.#visited.at(-1), turn);
    this.#visited.pop();
  }

  async #openDraft(turn) {
    const [id] = this.otherDrafts;
    await this.#show(id, turn).catch((error) => {
      if (error.status === 404) this.#drafts.delete(id);
      throw error;
    });
  }

  async #showNext(afterId, turn) {
    const { source, queue } = this;
    const id = (await source.next(queue, afterId)) ?? (await source.next(queue));
    if (id !== undefined) return this.#show(id, turn);
    if (turn !== this.#turn) return;
    this.#clear();
    showBanner(byId("review-verdict"), source.emptyBanner(queue));
  }

  #clear() {
    this.canvas.closeOutline();
    [this.item, this.work, this.isSeen] = [null, null, false];
    this.canvas.viewer.clear();
    byId("review-verdict").className = "verdict waiting";
  }

  async #show(id, turn) {
    const [item, settings] = await Promise.all([this.source.load(id), ask(`${this.source.path(id)}/editor`)]);
    if (turn !== this.#turn) return;
    this.#clear();
    [this.item, this.settings] = [item, settings];
    this.work = new Work(item, startOf(item, settings), this.#drafts, () => this.render());
    this.pen = this.work.label ?? (this.classes.includes(this.pen) ? this.pen : this.classes[0]);
    if (!settings.tools.includes(this.canvas.tool))
      this.canvas.setTool(matchMedia("(pointer: coarse)").matches ? "move" : (settings.tools[0] ?? "move"));
    showBanner(byId("review-verdict"), this.source.banner(item));
    byId("editor").focus({ preventScroll: true });
    scrollTo(0, 0);
    const isSeen =
      !item.error &&
      (await this.canvas.viewer.show(`${this.source.path(id)}/picture?longest=8192`, [item.width, item.height]));
    if (turn !== this.#turn) return;
    this.isSeen = isSeen;
    this.notice = isSeen ? "" : "There is no picture to judge. Skip or discard it.";
    this.render();
    await new Promise((resume) => setTimeout(resume, LOOKING_MS));
  }
}

/** Return what the edits start from: an earlier review, or else what the model found. */
function startOf({ review, result }, { good, classes, proposes }) {
  if (review) return { shapes: review.boxes ?? [], label: review.label === good ? null : review.label };
  const shapes = proposes ? (result?.detections ?? []) : [];
  return { shapes, label: !proposes && classes.includes(result?.label) ? result.label : null };
}
