// A picture that can be zoomed, with shapes on it. Leaflet draws it, as a flat map whose units are the image's pixels.

import { element } from "./dom.js";
import { sizeOf } from "./words.js";

const MARGIN = 16;
const CLOSEST_ZOOM = 5; // 32 screen pixels for each of the image's
const IMAGE_CRS = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });

export const toLatLng = ([x, y]) => L.latLng(y, x);

export function pointsOf({ outline, box: [x0, y0, x1, y1] }) {
  return (
    outline ?? [
      [x0, y0],
      [x1, y0],
      [x1, y1],
      [x0, y1],
    ]
  );
}

export class Viewer {
  map;
  size = [1, 1];
  #picture = null;
  #shapes;
  #mayPan = true;

  constructor(container) {
    this.map = L.map(container, {
      crs: IMAGE_CRS,
      zoomSnap: 0,
      wheelPxPerZoomLevel: 120,
      maxBoundsViscosity: 1,
      attributionControl: false,
      keyboard: false,
      boxZoom: false,
      doubleClickZoom: false,
      zoomAnimation: false,
      inertia: false,
      tapHold: false,
      trackResize: false,
      bounceAtZoomLimits: false,
    }).setView([0, 0], 0);
    this.map.createPane("picture").style.zIndex = 300;
    this.#shapes = L.layerGroup().addTo(this.map);
    this.map.on("zoomend", () => this.allowPanning(this.#mayPan));
    new ResizeObserver(() => container.clientWidth && this.#measure()).observe(container);
  }

  /** Screen pixels for each of the image's. */
  get scale() {
    return 2 ** this.map.getZoom();
  }

  get #isFitted() {
    return this.map.getZoom() < this.map.getMinZoom() + 0.01;
  }

  /** Show a picture whole. Resolves to whether it could be loaded. */
  async show(url, size) {
    this.clear();
    this.size = size;
    const image = element("img", { src: url, alt: "" });
    this.#picture = L.imageOverlay(image, [[0, 0], toLatLng(size)], { pane: "picture" }).addTo(this.map);
    this.#measure(true);
    return image.decode().then(
      () => true,
      () => false,
    );
  }

  clear() {
    this.#picture?.remove();
    this.#picture = null;
    this.#shapes.clearLayers();
  }

  fit() {
    this.map.setView(toLatLng(this.size.map((side) => side / 2)), this.map.getMinZoom(), { animate: false });
  }

  /** Move the view by screen pixels, as far as the picture goes. */
  pan(step) {
    const { map } = this;
    map.setView(map.unproject(map.project(map.getCenter()).add(step)), map.getZoom(), { animate: false });
  }

  zoomTo({ box }) {
    this.map.fitBounds([toLatLng(box), toLatLng(box.slice(2))], { padding: [80, 80], animate: false });
  }

  /** A picture that is shown whole never takes a drag, so that a finger on it scrolls the page. */
  allowPanning(isAllowed) {
    this.#mayPan = isAllowed;
    this.map.dragging[isAllowed && !this.#isFitted ? "enable" : "disable"]();
  }

  /** Return the point of the image that is nearest to a pointer event, or to a position of Leaflet's. */
  pointAt(place) {
    const { lat, lng } = place instanceof Event ? this.map.mouseEventToLatLng(place) : place;
    return [lng, lat].map((value, axis) => Math.round(100 * Math.min(Math.max(value, 0), this.size[axis])) / 100);
  }

  /** Draw shapes in place of the earlier ones, and return their layers. `classOf(index)` gives a CSS class. */
  draw(shapes, classOf = () => "") {
    this.#shapes.clearLayers();
    return shapes.map((shape, index) => {
      const className = `${classOf(index)} ${shape.allowance ?? ""}`;
      const caption = element("span", {}, `${shape.label} ${sizeOf(shape) || (shape.score?.toFixed(2) ?? "")}`);
      const [x0, y0, x1, y1] = shape.box;
      const isAtTop = y0 < 0.08 * this.size[1] && y1 < 0.92 * this.size[1];
      const place = toLatLng([(x0 + x1) / 2, isAtTop ? y1 : y0]);
      const tooltip = {
        direction: isAtTop ? "bottom" : "top",
        permanent: true,
        className: `caption ${className}`,
        content: caption,
      };
      this.#shapes.addLayer(L.tooltip(place, tooltip));
      return L.polygon(pointsOf(shape).map(toLatLng), { className: `shape ${className}`, smoothFactor: 0.5 }).addTo(
        this.#shapes,
      );
    });
  }

  #measure(mustFit = this.#isFitted) {
    const { x, y } = this.map.invalidateSize().getSize();
    const fitting = Math.log2(Math.max(1e-4, Math.min((x - MARGIN) / this.size[0], (y - MARGIN) / this.size[1])));
    Object.assign(this.map.options, { minZoom: fitting, maxZoom: Math.max(CLOSEST_ZOOM, fitting + 2) });
    this.map.options.maxBounds = L.latLngBounds([0, 0], toLatLng(this.size)).pad(0.05);
    if (mustFit) this.fit();
    this.map.fire("zoomlevelschange");
    this.allowPanning(this.#mayPan);
  }
}
