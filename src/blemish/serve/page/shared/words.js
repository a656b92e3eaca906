// Results in words.

import { joined } from "./dom.js";

const ALLOWANCES = { within: "within the limit", near: "near the limit", over: "over the limit" };

export const findingOf = (result) =>
  joined(result.reason, result.error ?? (result.label && `${result.label} ${result.score.toFixed(2)}`));

/** Return a segmenter's measurements of a defect, or "" for any other shape. */
export function sizeOf(shape) {
  const unit = shape.length_mm === undefined ? "px" : "mm";
  const [length, width] = [shape[`length_${unit}`], shape[`width_${unit}`]];
  const rounded = (value) => (value < 100 ? Number(value.toPrecision(3)) : Math.round(value));
  return length === undefined ? "" : `${rounded(length)} × ${rounded(width)} ${unit}`;
}

export const defectOf = (shape) => joined(shape.label, sizeOf(shape), ALLOWANCES[shape.allowance]);

export function classesOf(review) {
  return review?.label ?? [...new Set(review?.boxes.map((shape) => shape.label))].join(", ");
}

export function decisionOf({ decision, review }) {
  if (decision === "fail") return `defective (${classesOf(review)})`;
  return decision === "discarded" ? decision : review.acceptable ? "within limits" : "good";
}
