// The product in force, each camera's state, the shadow model, and drift.

import { byId, element, joined, warn } from "../shared/dom.js";
import { ask, query } from "../shared/server.js";

const count = (number) => number.toLocaleString();
const percent = (share) => `${(100 * share).toFixed(1)}%`;

async function request(path, method) {
  try {
    showLine(await ask(path, { method }));
    warn("line");
  } catch (error) {
    warn("line", error.message);
  }
}

// Choosing in the list changes nothing by itself, so that a stray key cannot change the line over.
byId("changeover").onsubmit = (event) => {
  event.preventDefault();
  request(`/product?${query({ name: byId("products").value })}`, "PUT");
};
byId("new-baseline").onclick = () => request("/baseline", "DELETE");

function showProducts({ product, products }) {
  const names = Object.keys(products);
  byId("product-panel").hidden = names.length < 2;
  if (byId("product").textContent === product && byId("products").length === names.length) return;
  byId("product").textContent = product;
  byId("products").replaceChildren(...names.map((name) => new Option(name, name, false, name === product)));
}

function cameraRow({ name, fault, logged, skipped }) {
  const state = element("b", { className: fault ? "bad" : "good" }, fault ? "fault" : "ready");
  return element("li", {}, `${name} `, state, ` · ${count(logged)} inspected · ${count(skipped)} skipped`);
}

function trendRows({ camera, recent, baseline, drifting }, isNamed) {
  return [
    ["novelty", "Novelty", (value) => value.toFixed(2)],
    ["review_rate", "To review", percent],
  ].map(([key, title, shown]) =>
    element(
      "tr",
      { className: drifting.includes(key) ? "bad" : "" },
      element("td", {}, joined(isNamed && (camera ?? "files"), title, drifting.includes(key) && "rising")),
      element("td", {}, baseline ? shown(baseline[key]) : "–"),
      element("td", {}, shown(recent[key])),
    ),
  );
}

export function showLine(line) {
  const { cameras, models, shadow, drift } = line;
  showProducts(line);
  byId("camera-panel").hidden = !cameras.length;
  byId("cameras").replaceChildren(...cameras.map(cameraRow));
  const candidates = new Set(models.map((own) => own.shadow?.name).filter(Boolean));
  byId("shadow-panel").hidden = !candidates.size;
  byId("shadow").textContent = joined(
    [...candidates].join(", "),
    `${count(shadow.changed)} of ${count(shadow.same + shadow.changed)} verdicts differ`,
    shadow.skipped && `${count(shadow.skipped)} skipped`,
  );
  byId("drift-panel").hidden = !drift.length;
  byId("drift").replaceChildren(...drift.flatMap((trend) => trendRows(trend, drift.length > 1)));
  byId("new-baseline").hidden = !drift.some((trend) => trend.drifting.length);
}
