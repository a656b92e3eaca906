// The folder's photos: as tiles, and as the editor's images.

import { joined } from "../shared/dom.js";
import { ask, query } from "../shared/server.js";
import { tile } from "../shared/tiles.js";
import { decisionOf, findingOf } from "../shared/words.js";

const KINDS = { good: "pass", defective: "fail", unmarked: "review" };

const pathOf = (id) => `/photos/${id}`;

export const listPhotos = (queue, after, limit) => ask(`/photos?${query({ queue, after, limit })}`);

export function tileOf({ id, name, state }, onclick) {
  const caption = state === "unmarked" ? "nothing drawn" : state;
  return tile(
    { picture: `${pathOf(id)}/picture`, kind: KINDS[state] ?? state, caption, title: name, notes: [name] },
    onclick,
  );
}

export function folderSource(folder) {
  return {
    folder,
    queues: { unlabelled: "Unlabelled", defective: "Defective", unmarked: "Nothing drawn", good: "Good" },
    hasLimits: false,
    path: pathOf,
    load: (id) => ask(pathOf(id)),
    next: async (queue, after) => (await listPhotos(queue, after, 1))[0]?.id,
    emptyBanner: (queue) => ({
      title: "Done",
      text: queue === "unlabelled" ? "Every photo has been decided." : "This queue is empty.",
    }),
    banner(photo) {
      const { name, width, height, error, result, decision } = photo;
      const text = error ?? (result ? `model: ${findingOf(result)}` : "");
      const facts = joined(name, !error && `${width} × ${height}`);
      return {
        kind: decision ?? "",
        title: decision ? decisionOf(photo) : error ? "unreadable" : "unlabelled",
        text,
        facts,
      };
    },
  };
}
