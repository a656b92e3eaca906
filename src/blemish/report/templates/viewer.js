// Enlarges a picture, or a set of pictures that belong side by side, and steps through the others of its gallery.

const ZOOM_CLASS = "zoomed";
const viewer = document.getElementById("viewer");
const stage = viewer.querySelector(".stage");
const button = (name) => viewer.querySelector(`[name=${name}]`);
let items = [];
let place = 0;

function show(wanted) {
  if (!items[wanted]) return;
  place = wanted;
  const copy = items[place].cloneNode(true);
  copy.classList.remove("folded");
  stage.classList.remove(ZOOM_CLASS);
  stage.replaceChildren(copy);
  viewer.querySelector("output").value = `${place + 1} of ${items.length}`;
  button("previous").disabled = place === 0;
  button("next").disabled = place === items.length - 1;
}

function open(frame) {
  items = [...frame.closest(".gallery").children].filter((item) => !item.hidden);
  show(items.findIndex((item) => item.contains(frame)));
  viewer.showModal();
}

/** Zooms in or out, and brings the point that was clicked to the middle. A key press counts as the picture's middle. */
function zoom(frame, event) {
  const before = frame.getBoundingClientRect();
  const across = event.detail ? (event.clientX - before.left) / before.width : 0.5;
  const down = event.detail ? (event.clientY - before.top) / before.height : 0.5;
  stage.classList.toggle(ZOOM_CLASS);
  const after = frame.getBoundingClientRect();
  stage.scrollBy(after.left + across * after.width - innerWidth / 2, after.top + down * after.height - innerHeight / 2);
}

document.addEventListener("click", (event) => {
  const frame = event.target.closest(".frame");
  if (frame) (viewer.open ? zoom : open)(frame, event);
});
document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (viewer.open && step) show(place + step);
});
button("previous").addEventListener("click", () => show(place - 1));
button("next").addEventListener("click", () => show(place + 1));
button("close").addEventListener("click", () => viewer.close());

// Pointing at an entry of a picture's key lights up its lines.
for (const type of ["pointerover", "pointerout"]) {
  document.addEventListener(type, ({ target }) => {
    if (!target.matches("[data-mark]")) return;
    target.closest("figure").querySelectorAll("path")[target.dataset.mark]?.classList.toggle("lit", type === "pointerover");
  });
}
