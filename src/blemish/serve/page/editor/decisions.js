// The decisions on an image. Each takes the editor, and returns what to send: a path and a review, or nothing.
// Only `good` and `acceptable` pass a part, and they ask first if the picture may not show it.

import { confirmed } from "./question.js";

const boxesOf = (work) => work.shapes.map(({ label, box, outline }) => ({ label, box, outline }));

function refuse(editor, notice) {
  editor.notice = notice;
}

async function mayPass({ item: { result } }) {
  const isDoubtful = result?.novelty > 1 || result?.reason.startsWith("frozen camera");
  const question = `The model could not judge this picture (${result?.reason}). Does it clearly show a good part? If it shows none, discard it.`;
  return !isDoubtful || confirmed(question, "It is good", "Cancel");
}

export const DECISIONS = {
  discard: () => ["discard"],

  defective(editor) {
    const { work, settings, pen } = editor;
    if (work.shapes.length) return ["review", { boxes: boxesOf(work) }];
    return settings.good ? ["review", { label: pen }] : refuse(editor, "Draw the defect first.");
  },

  /** Enter agrees with a defect that is shown. It never passes a part, and never invents a defect. */
  confirm(editor) {
    if (editor.work.shapes.length || editor.work.label) return DECISIONS.defective(editor);
    return refuse(editor, "No defect is marked. Mark one, or press G for a good part.");
  },

  async good(editor) {
    const { work, settings, item } = editor;
    const losesDrawing = work.shapes.length && (work.isEdited || item.review);
    if (
      losesDrawing &&
      !(await confirmed("Defects are drawn on this image. Remove them, and call it good?", "It is good", "Cancel"))
    )
      return;
    if (await mayPass(editor)) return ["review", settings.good ? { label: settings.good } : { boxes: [] }];
  },

  async acceptable(editor) {
    const { work, item, mayBeAcceptable } = editor;
    if (!mayBeAcceptable) return;
    const question = "The model failed this part. Are its defects within the limits?";
    if (item.result.verdict === "fail" && !(await confirmed(question, "Pass it", "Cancel"))) return;
    if (await mayPass(editor)) return ["review", { boxes: boxesOf(work), acceptable: true }];
  },
};
