// The latest verdict, and the tiles of those before it.

import { byId, element, showBanner } from "../shared/dom.js";
import { Viewer } from "../shared/viewer.js";
import { defectOf, sizeOf } from "../shared/words.js";
import { bannerOf, pathOf, tileOf } from "./inspections.js";

const viewer = new Viewer(byId("latest"));
let tiles = new Map();
let shown;

const keyOf = ({ id, time, revision }) => `${id} ${time} ${revision}`;

/** Put an alarm in the place of the verdict, which may be old, or with null show the verdict again. */
export function showAlarm(alarm) {
  byId("live").classList.toggle("stale", Boolean(alarm));
  byId("alarm").hidden = !alarm;
  byId("latest-verdict").hidden = Boolean(alarm);
  if (alarm) showBanner(byId("alarm"), { kind: "alarm", ...alarm });
}

/** Show the newest inspections. A click on one calls `open(id)`. */
export function showFeed(inspections, open) {
  const before = [...tiles.keys()];
  tiles = new Map(inspections.map((own) => [keyOf(own), tiles.get(keyOf(own)) ?? tileOf(own, () => open(own.id))]));
  if (String(before) !== String([...tiles.keys()])) byId("feed").replaceChildren(...tiles.values());
  showLatest(inspections[0]);
}

function showLatest(inspection) {
  const key = inspection && keyOf(inspection);
  showBanner(byId("latest-verdict"), inspection ? bannerOf(inspection) : { title: "", text: "No image yet" });
  if (key === shown) return;
  viewer.clear();
  const measured = inspection?.result.detections.filter(sizeOf) ?? [];
  byId("measured").replaceChildren(
    ...measured.map((own) => element("li", { className: own.allowance }, defectOf(own))),
  );
  shown = byId("live").hidden ? null : key; // a picture that nobody sees is not worth the server's time
  if (!shown || !inspection.picture) return;
  const { id, result, review } = inspection;
  viewer.show(`${pathOf(id)}/picture?heat=true`, [result.width, result.height]);
  viewer.draw(review ? (review.boxes ?? []) : result.detections);
}
