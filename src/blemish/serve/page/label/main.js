// The page of `blemish label`: the editor, and all the photos side by side.

import { Editor } from "../editor/editor.js";
import { byId, element, joined, showView, warn } from "../shared/dom.js";
import { ask, poll } from "../shared/server.js";
import { Gallery } from "../shared/tiles.js";
import { folderSource, listPhotos, tileOf } from "./photos.js";

let first = null; // the first summary, which the views were set up for
let shownProgress = "";

function setUp(summary) {
  first = summary;
  byId("folder").textContent = summary.photos;
  const editor = new Editor(byId("label"), folderSource(summary.folder));
  const gallery = new Gallery(byId("found"), (photo) => tileOf(photo, () => open(photo.id)));
  const list = () => gallery.show((after, limit) => listPhotos(byId("shown").value, after, limit));

  function open(id) {
    showView("label");
    editor.openOne(id, async () => {
      showView("photos");
      gallery.update(await ask(`/photos/${id}`));
    });
  }

  byId("shown").onchange = list;
  byId("to-photos").onclick = () => {
    showView("photos");
    list();
  };
  byId("to-label").onclick = () => {
    showView("label");
    editor.openQueue();
  };
  editor.openQueue();
}

function showProgress({ counts, shapes, out }) {
  const { unlabelled = 0, good = 0, defective = 0, unmarked = 0, discarded = 0 } = counts;
  const place = /^[\w./\\:-]+$/.test(out) ? out : `"${out}"`;
  const command = `blemish train ${place} --out runs/first${shapes.outline ? " --task segment" : ""}`;
  const tally = joined(
    `${good} good`,
    `${defective + unmarked} defective`,
    discarded && `${discarded} discarded`,
    `${unlabelled} to go`,
  );
  byId("waiting").textContent = unlabelled;
  if (tally + command !== shownProgress) byId("progress").replaceChildren(tally, element("code", {}, command));
  shownProgress = tally + command;
  const cautions = [
    unmarked &&
      `Defective photos with nothing drawn on them: ${unmarked}. Others have boxes or outlines, so training leaves these out. Finish them in the queue "Nothing drawn".`,
    shapes.outline &&
      shapes.box &&
      `Plain boxes among the outlines: ${shapes.box}. A segmenter would take each for a defect that fills it.`,
  ];
  warn("mixture", ...cautions.filter(Boolean));
}

async function refresh() {
  const summary = await ask("/summary");
  if (!first) setUp(summary);
  if (summary.folder !== first.folder) return location.reload();
  showProgress(summary);
}

poll(refresh, (isHeard) => {
  byId("signal").textContent = isHeard
    ? ""
    : "No signal. Nothing can be saved until blemish label runs again. Your edits are kept.";
});
