// Shapes are never changed in place, so that undoing needs no copies. A changed one loses the model's measurements.

import { pointsOf } from "../shared/viewer.js";

/** Return the box around some points or, with `isOutline`, the outline through them. */
export function shapeOf(label, points, isOutline) {
  const extreme = (pick, axis) => points.reduce((best, point) => pick(best, point[axis]), points[0][axis]);
  const box = [extreme(Math.min, 0), extreme(Math.min, 1), extreme(Math.max, 0), extreme(Math.max, 1)];
  return isOutline ? { label, box, outline: points } : { label, box };
}

export const reshaped = (shape, points) => shapeOf(shape.label, points, Boolean(shape.outline));

export const hasArea = ({ box: [x0, y0, x1, y1], outline }) => x1 - x0 >= 1 && y1 - y0 >= 1 && !(outline?.length < 3);

/** Move a shape by (x, y), as far as it stays inside an image of that size. */
export function moved(shape, step, size) {
  const [dx, dy] = step.map((value, axis) =>
    Math.min(Math.max(value, -shape.box[axis]), size[axis] - shape.box[axis + 2]),
  );
  return reshaped(
    shape,
    pointsOf(shape).map(([x, y]) => [x + dx, y + dy]),
  );
}

/** Stretch a shape by (x, y), away from its top left corner. */
export function stretched(shape, step, size) {
  const { box } = shape;
  const factors = step.map(
    (value, axis) => Math.max(0, Math.min(box[axis + 2] + value, size[axis]) - box[axis]) / (box[axis + 2] - box[axis]),
  );
  return reshaped(
    shape,
    pointsOf(shape).map((point) => point.map((value, axis) => box[axis] + (value - box[axis]) * factors[axis])),
  );
}
