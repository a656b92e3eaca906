// The operator's page: the line, the review queue and the history.

import { Editor } from "../editor/editor.js";
import { byId, showView, warn } from "../shared/dom.js";
import { ask, poll } from "../shared/server.js";
import { History } from "./history.js";
import { logSource } from "./inspections.js";
import { showAlarm, showFeed } from "./live.js";
import { showLine } from "./stations.js";
import { showDisk, showToday } from "./today.js";
import { acceptFiles, exportCorrections } from "./transfers.js";

const FEED_LENGTH = 16;
let first = null; // the first summary, which the views were set up for
let editor;
let isHealthy = true;

/** Open one inspection in the editor, and afterwards go back to the view that it was picked in. */
function openFrom(view, id, afterwards) {
  showView("review");
  editor.openOne(id, async () => {
    await afterwards(id).catch(() => {}); // the poll tells of a server that does not answer
    showView(view);
  });
}

function setUp(summary) {
  first = summary;
  editor = new Editor(byId("review"), logSource(summary.folder));
  const history = new History(summary.model.classes, (id) => openFrom("history", id, () => history.update(id)));
  const onOpening = { live: () => {}, review: () => editor.openQueue(), history: () => history.search() };
  for (const [view, open] of Object.entries(onOpening)) {
    byId(`to-${view}`).onclick = () => {
      showView(view);
      open();
    };
  }
}

async function refreshFeed() {
  const feed = await ask(`/inspections?limit=${FEED_LENGTH}&late=false`);
  showFeed(feed, (id) => openFrom("live", id, refreshFeed));
}

async function refresh() {
  const summary = await ask("/summary");
  if (!first) setUp(summary);
  if (summary.folder !== first.folder) return location.reload(); // another log, in which the ids mean other images
  isHealthy = summary.healthy;
  warn("server", ...summary.warnings);
  byId("model").textContent = summary.model.name;
  byId("waiting").textContent = summary.waiting;
  Object.assign(byId("export"), { hidden: !summary.reviewed, textContent: `Export ${summary.reviewed} reviewed` });
  showToday(summary.today);
  showDisk(summary.pictures);
  showLine(summary.line);
  await Promise.all([refreshFeed(), byId("review").hidden || editor.refresh()]);
}

function onSignal(isHeard, error) {
  const isLocked = error?.status === 401;
  const cause = isLocked ? "Enter the server's token." : (error?.message ?? "The server does not answer.");
  byId("login").hidden = !isLocked;
  byId("signal").textContent = isHeard ? "" : `No signal. ${cause}`;
  if (!isHeard)
    showAlarm({ title: "No signal", text: "Treat new parts as not inspected.", facts: "What is shown is old." });
  else
    showAlarm(
      isHealthy
        ? null
        : { title: "Fault", text: "Parts may not be getting their verdicts.", facts: "See the message above." },
    );
}

byId("export").onclick = exportCorrections;
byId("login").onsubmit = (event) => {
  event.preventDefault();
  document.cookie = `blemish_token=${encodeURIComponent(byId("token").value)}; SameSite=Strict; path=/`;
};
acceptFiles();
poll(refresh, onSignal);
