// A question that stops the work until it is answered.

import { element } from "../shared/dom.js";

/** Resolves to true for `yes`. The key or the double click that led here cannot say yes: only Y or a fresh click can. */
export function confirmed(text, yes, no) {
  const answer = (value) => (event) => event.detail > 1 || dialog.close(value);
  const buttons = [
    element("button", { className: "primary", autofocus: true, onclick: answer("") }, element("kbd", {}, "Esc"), no),
    element("button", { onclick: answer("yes") }, element("kbd", {}, "Y"), yes),
  ];
  const dialog = element("dialog", {}, element("p", {}, text), element("div", { className: "row" }, ...buttons));
  dialog.addEventListener("keydown", (event) => event.key.toLowerCase() === "y" && dialog.close("yes"));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
