// The handles of the chosen shape: a box's corners, or points along an outline.

import { pointsOf, toLatLng } from "../shared/viewer.js";
import { reshaped } from "./shapes.js";

const SPACING = 24; // in screen pixels

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/** Return the handles as Leaflet markers. A drag calls `preview(shape)` as it goes, and `commit(shape)` at its end. */
export function handlesOf(shape, viewer, preview, commit) {
  function handle(point, className, pointsWith) {
    const icon = L.divIcon({ className: `handle ${className}`, iconSize: [SPACING, SPACING] });
    const marker = L.marker(toLatLng(point), { icon, draggable: true, keyboard: false });
    const dragged = () => reshaped(shape, pointsWith(viewer.pointAt(marker.getLatLng())));
    return marker.on("drag", () => preview(dragged())).on("dragend", () => commit(dragged()));
  }

  const points = pointsOf(shape);
  if (!shape.outline) return points.map((corner, index) => handle(corner, "", (to) => [to, points[(index + 2) % 4]]));

  // A model's outline has a point at every step of a pixel. Only some get a handle, and each pulls the others near it.
  const reach = SPACING / viewer.scale;
  const inView = viewer.map.getBounds();
  const handled = [];
  const handles = [];
  points.forEach((point, index) => {
    const next = points[(index + 1) % points.length];
    const middle = point.map((value, axis) => (value + next[axis]) / 2);
    if (distance(point, next) > 2 * reach)
      handles.push(handle(middle, "middle", (to) => points.toSpliced(index + 1, 0, to)));
    if (!inView.contains(toLatLng(point)) || handled.some((other) => distance(point, other) < reach)) return;
    handled.push(point);
    const without = () =>
      commit(
        reshaped(
          shape,
          points.filter((other) => distance(point, other) >= reach / 2),
        ),
      );
    handles.push(handle(point, "", (to) => pulled(points, point, to, reach)).on("dblclick", without));
  });
  return handles;
}

function pulled(points, from, to, reach) {
  return points.map((point) => {
    const share = Math.max(0, 1 - distance(point, from) / reach);
    return point.map((value, axis) => value + share * (to[axis] - from[axis]));
  });
}
