// The editor's controls. They show its state, and name its actions.

import { byId, element } from "../shared/dom.js";
import { defectOf } from "../shared/words.js";

const LAYOUT = `
<section class="stage">
  <div id="review-verdict" class="verdict"></div>
  <div id="tools" class="row">
    <button data-action="move" title="Move the picture (M)">Move</button>
    <button data-action="box" title="Draw a box (R)">Box</button>
    <button data-action="outline" title="Draw an outline (O)">Outline</button>
    <button data-action="remove" title="Delete the chosen shape (Delete)">Delete</button>
    <button data-action="undo" title="Undo (Ctrl+Z)">Undo</button>
    <button data-action="redo" title="Redo (Ctrl+Shift+Z)">Redo</button>
    <button data-action="fit" title="Show the whole picture (Z)">Fit</button>
  </div>
  <div id="editor" class="screen" tabindex="0" aria-label="The picture"></div>
</section>
<aside>
  <div id="decisions">
    <p id="notice" role="status"></p>
    <button data-action="defective" class="fail"><kbd>D</kbd><span id="defective"></span></button>
    <button data-action="good" class="pass"><kbd>G</kbd>Good</button>
    <button data-action="acceptable" class="pass wide"><kbd>W</kbd>Within limits: pass, keep the outlines</button>
    <div class="row wide">
      <button data-action="back"><kbd>B</kbd>Back</button>
      <button data-action="skip"><kbd>S</kbd>Skip</button>
      <button data-action="discard" title="For an image that shows no part"><kbd>X</kbd>Discard</button>
    </div>
  </div>
  <div id="details">
    <h2 id="class-heading"></h2>
    <div id="classes" class="row"></div>
    <form id="new-class"><input id="class-name" maxlength="100" placeholder="Another class" aria-label="Another class"></form>
    <h2 id="shapes-heading">Defects</h2>
    <div id="shapes"></div>
    <p id="help" class="quiet"></p>
  </div>
  <h2>Queue</h2>
  <div id="queues" class="row"></div>
  <button data-action="openDraft"></button>
</aside>`;
const HELP = {
  move: "Pinch or scroll to zoom. To draw, pick a tool above the picture.",
  box: "Drag to draw a box, and click one to change it. Scroll to zoom; drag with the right button to move the picture.",
  outline:
    "Drag around a defect, or click its corners and then the first again. Click an outline to change it. Scroll to zoom.",
};

const control = (action) => document.querySelector(`[data-action=${action}]`);

/** Fill `root` with the controls. A click calls `editor.act(action, value)`. */
export function buildPanel(root, editor) {
  root.innerHTML = LAYOUT;
  root.onclick = (event) => {
    const { action, value } = event.target.closest("[data-action]")?.dataset ?? {};
    const isSecondClick = event.detail > 1 && event.target.closest("#decisions, #shapes");
    if (!action) return;
    // A clicked button must not keep the focus, or Enter would press it again for the next image.
    if (event.detail) byId("editor").focus({ preventScroll: true });
    if (!isSecondClick) editor.act(action, value);
  };
  byId("class-name").onchange = ({ target }) => {
    const name = target.value.trim();
    target.value = "";
    if (name) editor.act("setClass", name);
  };
  byId("new-class").onsubmit = (event) => {
    event.preventDefault();
    byId("editor").focus({ preventScroll: true });
  };
}

export function renderPanel(editor) {
  const { work, settings, canvas, classes, pen, notice, lastSaved, isReady, isSeen, otherDrafts } = editor;
  const tools = isSeen ? settings.tools : [];
  const shapes = work?.shapes ?? [];
  const chosen = shapes[work?.chosen];
  byId("editor").ariaBusy = String(!isReady);
  byId("notice").textContent = notice || (work?.isEdited ? "Not saved yet" : lastSaved);
  byId("notice").className = notice ? "wide urgent" : "wide";
  byId("defective").textContent = !isSeen || shapes.length || !settings.good ? "Defective" : `Defective: ${pen}`;
  const usable = { defective: isSeen, good: isSeen, acceptable: isSeen, discard: work, skip: work, back: true };
  for (const [action, isUsable] of Object.entries(usable)) control(action).ariaDisabled = String(!isUsable || !isReady);
  control("acceptable").hidden = !editor.mayBeAcceptable;

  for (const tool of ["move", "box", "outline"]) {
    Object.assign(control(tool), {
      hidden: !(tool === "move" ? tools.length : tools.includes(tool)),
      ariaPressed: String(tool === canvas.tool),
    });
  }
  Object.assign(control("remove"), { hidden: !tools.length, disabled: !chosen });
  control("undo").disabled = !work?.isEdited;
  control("redo").disabled = !work?.canRedo;

  byId("details").hidden = !isSeen;
  byId("class-heading").textContent = chosen
    ? "Class of the chosen defect"
    : tools.length
      ? "Class of the next defect"
      : "Class of the defect";
  fill(
    "classes",
    "setClass",
    classes.map((name, index) => ({ value: name, text: name, key: index < 10 && String((index + 1) % 10) })),
    chosen?.label ?? pen,
  );
  byId("shapes-heading").hidden = !shapes.length;
  fill(
    "shapes",
    "reveal",
    shapes.map((shape, index) => ({ value: index, text: defectOf(shape) })),
    work?.chosen,
  );
  byId("help").textContent = tools.length ? HELP[canvas.tool] : "";
  fill(
    "queues",
    "openQueue",
    Object.entries(editor.source.queues).map(([value, text]) => ({ value, text })),
    editor.queue,
  );
  Object.assign(control("openDraft"), {
    hidden: !otherDrafts.length,
    textContent: `Other images with unsaved edits: ${otherDrafts.length}`,
  });
}

/** Show a button for each choice. Buttons that exist are used again, so that none loses the focus or a click. */
function fill(id, action, choices, pressed) {
  const buttons = byId(id).children;
  while (buttons.length > choices.length) buttons[choices.length].remove();
  choices.forEach(({ value, text, key }, index) => {
    const button = buttons[index] ?? byId(id).appendChild(element("button"));
    if (button.textContent !== (key || "") + text) button.replaceChildren(key ? element("kbd", {}, key) : "", text);
    Object.assign(button.dataset, { action, value });
    button.ariaPressed = String(value === pressed);
  });
}
