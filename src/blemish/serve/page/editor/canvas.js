// Drawing, choosing and moving shapes with a mouse, a pen or a finger.

import { pointsOf, toLatLng, Viewer } from "../shared/viewer.js";
import { handlesOf } from "./handles.js";
import { hasArea, moved, shapeOf } from "./shapes.js";

const LEAST_DRAG = { mouse: 4, pen: 6, touch: 10 }; // in screen pixels; anything shorter is a click
const CLOSING_DISTANCE = 12;

export class Canvas {
  viewer;
  /** "move", "box" or "outline". */
  tool = "move";
  #editor;
  #work = null;
  #layers = [];
  #handles;
  #sketch;
  #corners = []; // of an outline that is not closed yet
  #gesture = null;
  #fingerDraws = false;

  /** `editor` gives the class of a new shape as `pen`, and is told to `render()` when the tool changes. */
  constructor(container, editor) {
    this.#editor = editor;
    this.viewer = new Viewer(container);
    const { map } = this.viewer;
    this.#handles = L.layerGroup().addTo(map);
    this.#sketch = L.polyline([], { className: "sketch", interactive: false }).addTo(map);
    map.on("moveend", () => this.#drawHandles());
    container.addEventListener("pointerdown", (event) => this.#begin(event), true);
    container.addEventListener("contextmenu", (event) => event.preventDefault());
    document.addEventListener("pointermove", (event) => this.#follow(event));
    document.addEventListener("pointerup", (event) => this.#end(event));
    document.addEventListener("pointercancel", () => this.#abandon());
  }

  get isSketching() {
    return this.#corners.length > 0;
  }

  /** A finger draws only after a tool was picked by hand, and then one shape. Otherwise it would draw as it scrolls. */
  setTool(tool, byHand = false) {
    this.closeOutline();
    this.tool = tool;
    this.#fingerDraws = byHand && tool !== "move";
    this.#editor.render();
  }

  /** Draw the shapes of `work`, which may be null, and `hints`, which cannot be edited. */
  draw(work, hints) {
    if (work !== this.#work) this.cancel();
    this.#work = work;
    const shapes = work?.shapes ?? [];
    const classOf = (index) => (index >= shapes.length ? "hint" : index === work.chosen ? "chosen" : "");
    this.#layers = this.viewer.draw([...shapes, ...hints], classOf).slice(0, shapes.length);
    this.#drawHandles();
    const container = this.viewer.map.getContainer();
    container.classList.toggle("drawing", this.tool !== "move");
    container.classList.toggle("holds-finger", this.#fingerDraws || Boolean(this.#chosen));
    this.viewer.allowPanning(this.tool === "move");
  }

  closeOutline() {
    const corners = this.#corners;
    this.cancel();
    if (corners.length) this.#add(shapeOf(this.#editor.pen, corners, true));
  }

  cancel() {
    this.#corners = [];
    this.#gesture = null;
    this.#sketch.setLatLngs([]);
  }

  get #chosen() {
    return this.#work?.shapes[this.#work.chosen];
  }

  #add(shape) {
    this.#fingerDraws = false;
    if (hasArea(shape)) this.#work.add(shape);
    else this.#editor.render();
  }

  #preview(shape) {
    this.#layers[this.#work.chosen].setLatLngs(pointsOf(shape).map(toLatLng));
  }

  #commit(shape) {
    if (hasArea(shape)) this.#work.replaceChosen(shape);
    else this.#editor.render();
  }

  #drawHandles() {
    this.#handles.clearLayers();
    if (!this.#chosen) return;
    // Leaflet still needs the marker until its event is over.
    const commit = (shape, work = this.#work) => setTimeout(() => work === this.#work && this.#commit(shape));
    for (const handle of handlesOf(this.#chosen, this.viewer, (shape) => this.#preview(shape), commit))
      this.#handles.addLayer(handle);
  }

  #begin(event) {
    if (!event.isPrimary) return this.#abandon(); // a second finger zooms
    if (!this.#work || event.target.closest(".handle, .leaflet-control")) return;
    const hit = this.#layers.findIndex((layer) => layer.getElement() === event.target);
    this.viewer.map.getContainer().focus({ preventScroll: true }); // which takes up a class that was just typed
    if (event.pointerType === "touch" && !this.#fingerDraws && this.tool !== "move") this.setTool("move");
    const movesShape = hit === this.#work.chosen && !this.isSketching;
    const kind = event.button ? "pan" : movesShape ? "shape" : this.tool;
    if (kind !== "move") this.viewer.allowPanning(false);
    this.#gesture = { kind, hit, first: event, last: event, points: [this.viewer.pointAt(event)], isDrag: false };
  }

  #follow(event) {
    const gesture = this.#gesture;
    const point = () => this.viewer.pointAt(event);
    if (!gesture) return void (this.isSketching && this.#sketch.setLatLngs([...this.#corners, point()].map(toLatLng)));
    const { kind, first, last, points } = gesture;
    gesture.isDrag ||= Math.hypot(event.x - first.x, event.y - first.y) > (LEAST_DRAG[event.pointerType] ?? 4);
    if (!gesture.isDrag || event.pointerId !== first.pointerId) return;
    gesture.last = event;
    points.push(point());
    if (kind === "pan") this.viewer.pan([last.x - event.x, last.y - event.y]);
    if (kind === "shape") this.#preview(this.#shapeOf(gesture));
    if (kind === "outline") this.#sketch.setLatLngs([...this.#corners, ...points].map(toLatLng));
    if (kind === "box") {
      const corners = pointsOf(this.#shapeOf(gesture));
      this.#sketch.setLatLngs([...corners, corners[0]].map(toLatLng));
    }
  }

  #end(event) {
    const gesture = this.#gesture;
    if (event.pointerId !== gesture?.first.pointerId) return;
    const { kind, hit, points, isDrag } = gesture;
    this.#abandon();
    if (kind === "pan") return;
    if (kind === "outline" && (isDrag || this.isSketching || (hit < 0 && !this.#chosen)))
      this.#extendOutline(points, isDrag);
    else if (!isDrag) this.#work.choose(hit < 0 ? null : hit);
    else if (kind === "shape") this.#commit(this.#shapeOf(gesture));
    else if (kind === "box") this.#add(this.#shapeOf(gesture));
  }

  #abandon() {
    if (this.#gesture?.kind === "shape" && this.#chosen) this.#preview(this.#chosen);
    this.#gesture = null;
    this.#sketch.setLatLngs(this.#corners.map(toLatLng));
    this.viewer.allowPanning(this.tool === "move");
  }

  #shapeOf({ kind, points }) {
    const [from, to] = [points[0], points.at(-1)];
    if (kind === "box") return shapeOf(this.#editor.pen, [from, to], false);
    return moved(this.#chosen, [to[0] - from[0], to[1] - from[1]], this.viewer.size);
  }

  /** One stroke is a whole outline. Clicks add corners until one falls on the first corner, or twice on the last. */
  #extendOutline(points, isDrag) {
    const isNear = (corner, pixels) =>
      Math.hypot(corner[0] - points[0][0], corner[1] - points[0][1]) * this.viewer.scale < pixels;
    const corners = this.#corners;
    if (!isDrag && corners.length > 2 && (isNear(corners[0], CLOSING_DISTANCE) || isNear(corners.at(-1), 3)))
      return this.closeOutline();
    this.#corners = [...corners, ...points];
    this.#sketch.setLatLngs([...this.#corners, this.#corners.at(-1)].map(toLatLng));
    if (isDrag && !corners.length) this.closeOutline();
  }
}
