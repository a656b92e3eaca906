// The day's counts, and the disk that the pictures take.

import { byId, element, joined } from "../shared/dom.js";

export function showToday({ verdict, defect, people }) {
  const { pass = 0, review = 0, fail = 0, unreadable, discarded } = verdict;
  for (const [name, count] of Object.entries({ pass, review, fail })) byId(`count-${name}`).textContent = count;
  const parts = pass + review + fail;
  byId("yield").textContent = parts ? `${((100 * pass) / parts).toFixed(1)}%` : "–";
  const apart = [unreadable && `${unreadable} unreadable`, discarded && `${discarded} discarded`]
    .filter(Boolean)
    .join(" and ");
  byId("apart").textContent = joined(
    people.overruled && `${people.overruled} overruled`,
    apart && `${apart}, not in the yield`,
  );
  const defects = Object.entries(defect).sort((a, b) => b[1] - a[1]);
  byId("defects").replaceChildren(
    ...defects.map(([name, count]) => {
      const bar = element("div");
      bar.style.width = `${(100 * count) / defects[0][1]}%`;
      return element("tr", {}, element("td", {}, name), element("td", {}, bar), element("td", {}, count));
    }),
  );
}

export function showDisk({ bytes, limit, evicted, not_kept }) {
  const megabytes = (size) => Math.round(size / 2 ** 20).toLocaleString();
  byId("disk").textContent =
    `Pictures take ${megabytes(bytes)} of ${megabytes(limit)} MB.` +
    (evicted ? ` ${evicted} old ones made room.` : "") +
    (not_kept ? ` ${not_kept} found no room.` : "");
}
