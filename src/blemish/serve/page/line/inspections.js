// The log's inspections: as banners, as tiles, and as the editor's images.

import { joined } from "../shared/dom.js";
import { ask, query } from "../shared/server.js";
import { tile } from "../shared/tiles.js";
import { classesOf, decisionOf, findingOf } from "../shared/words.js";

export const pathOf = (id) => `/inspections/${id}`;
const timeOf = ({ time }) => new Date(time).toLocaleString();

export function bannerOf(inspection) {
  const { result, decision, late, trigger } = inspection;
  const part = trigger === null ? result.part && `part ${result.part}` : `trigger ${trigger}`;
  const facts = joined(result.image, timeOf(inspection), part, late && "judged late");
  if (!decision) return { kind: result.verdict, title: result.verdict, text: findingOf(result), facts };
  const text = joined(`by a person: ${decisionOf(inspection)}`, `the model said ${result.verdict}`);
  return { kind: decision, title: decision, text, facts };
}

/** With `inFull`, the tile also has the image's name and time. */
export function tileOf(inspection, onclick, inFull = false) {
  const { id, result, review, decision, picture } = inspection;
  const kind = decision ?? (result.error ? "unreadable" : result.verdict);
  const caption = kind === "fail" ? (review ? classesOf(review) : result.label) : kind;
  const change = decision && (decision === result.verdict ? "confirmed" : `was ${result.verdict}`);
  const notes = inFull ? [result.image?.split(/[/\\]/).at(-1), timeOf(inspection), change] : [change];
  return tile(
    { picture: picture && `${pathOf(id)}/picture`, kind, caption, title: result.image ?? "", notes },
    onclick,
  );
}

export function logSource(folder) {
  return {
    folder,
    queues: { review: "Sent to review", fail: "Failed", pass: "Passed" },
    hasLimits: true,
    path: pathOf,
    banner: bannerOf,
    emptyBanner: () => ({ title: "Done", text: "Nothing waits in this queue." }),
    next: async (verdict, after) => (await ask(`/queue?${query({ verdict, after, limit: 1 })}`))[0]?.id,
    async load(id) {
      const inspection = await ask(pathOf(id));
      const { image, width, height } = inspection.result;
      return { ...inspection, name: image ?? `Inspection ${id}`, width, height, error: !inspection.picture };
    },
  };
}
