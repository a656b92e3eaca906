// The actions that change the image in hand, or the view of it. Each takes the editor, and a value from its control.

import { pointsOf } from "../shared/viewer.js";
import { hasArea, moved, shapeOf, stretched } from "./shapes.js";

const pickTool =
  (tool) =>
  ({ canvas, settings }) =>
    (tool === "move" || settings.tools.includes(tool)) && canvas.setTool(tool, true);

const byArrow =
  (change) =>
  ({ work, canvas: { viewer } }, direction) => {
    if (work.chosen === null) return viewer.pan(direction.map((sign) => 80 * sign));
    const step = Math.max(1, Math.round(3 / viewer.scale));
    const shape = change(
      work.shapes[work.chosen],
      direction.map((sign) => sign * step),
      viewer.size,
    );
    if (hasArea(shape)) work.replaceChosen(shape);
  };

export const EDITS = {
  move: pickTool("move"),
  box: pickTool("box"),
  outline: pickTool("outline"),
  nudge: byArrow(moved),
  stretch: byArrow(stretched),
  remove: ({ work }) => work.remove(),
  undo: ({ work, canvas }) => (canvas.isSketching ? canvas.cancel() : work.undo()),
  redo: ({ work }) => work.redo(),
  fit: ({ canvas }) => canvas.viewer.fit(),
  zoomIn: ({ canvas }) => canvas.viewer.map.zoomIn(),
  zoomOut: ({ canvas }) => canvas.viewer.map.zoomOut(),
  nextShape: ({ work }) => work.shapes.length && work.choose(((work.chosen ?? -1) + 1) % work.shapes.length),

  release({ work, canvas }) {
    canvas.cancel();
    work.choose(null);
  },

  reveal({ work, canvas }, index) {
    work.choose(Number(index));
    canvas.viewer.zoomTo(work.shapes[index]);
    canvas.viewer.map.getContainer().scrollIntoView({ block: "nearest" });
  },

  addShape({ work, canvas: { viewer, tool }, settings: { tools }, pen }) {
    if (!tools.length) return;
    const middle = viewer.map.getBounds().pad(-0.42);
    const box = shapeOf(pen, [viewer.pointAt(middle.getSouthWest()), viewer.pointAt(middle.getNorthEast())], false);
    const shape = shapeOf(pen, pointsOf(box), tool === "outline" || !tools.includes("box"));
    if (hasArea(shape)) work.add(shape, true);
  },

  /** Set the class of the chosen shape or, if none is chosen, of the next one and of the whole image. */
  setClass(editor, typed) {
    const { work, settings, classes } = editor;
    const isTyped = (name) => name?.toLowerCase() === typed.toLowerCase();
    if (typed === undefined) return;
    if (isTyped(settings.good ?? "good"))
      return void (editor.notice = "That is no defect. For a good part, press Good.");
    const label = classes.find(isTyped) ?? typed;
    editor.addedClasses.add(label);
    editor.pen = label;
    if (work.chosen !== null)
      work.replaceChosen({ ...work.shapes[work.chosen], label, score: undefined, allowance: undefined });
    else if (settings.good && !work.shapes.length && work.label !== label) work.change({ label });
  },
};
