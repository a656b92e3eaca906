// The editor's keys.

const KEYS = {
  enter: "confirm",
  d: "defective",
  g: "good",
  w: "acceptable",
  x: "discard",
  s: "skip",
  b: "back",
  m: "move",
  r: "box",
  o: "outline",
  a: "addShape",
  n: "nextShape",
  delete: "remove",
  backspace: "remove",
  escape: "release",
  z: "fit",
  "+": "zoomIn",
  "=": "zoomIn",
  "-": "zoomOut",
};
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

/** Return the action for a key press and its value, or nothing if the key is not the editor's. */
function actionOf(event, classes) {
  const key = event.key.toLowerCase();
  if (event.altKey || event.target.closest("input, select, dialog")) return;
  if (event.ctrlKey || event.metaKey) return { z: [event.shiftKey ? "redo" : "undo"], y: ["redo"] }[key];
  if (key === "enter" && event.target.closest("button, a")) return; // that control acts
  if (key in ARROWS) return [event.shiftKey ? "stretch" : "nudge", ARROWS[key]];
  if (event.repeat) return;
  if (/^\d$/.test(key)) return ["setClass", classes[(Number(key) + 9) % 10]];
  return key in KEYS ? [KEYS[key]] : undefined;
}

export function listenToKeys(root, editor) {
  document.addEventListener("keydown", (event) => {
    const action = !root.hidden && actionOf(event, editor.classes);
    if (!action) return;
    event.preventDefault();
    editor.act(...action);
  });
}
