// Gives each long list its filters, and folds it after its first items. Without scripts, and in print, nothing is folded.
// A list is a `[data-list]`, whose value is how many items to show at first. An item's `data-facets` is a JSON object
// with its values for each filter.

const FEWEST_TO_SEARCH = 7;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Returns a select for each facet that tells some items apart, with the number of items for each value. */
function selects(items) {
  const facets = new Map();
  for (const item of items) {
    for (const [name, values] of Object.entries(item.facets)) {
      const counts = facets.get(name) ?? facets.set(name, new Map()).get(name);
      for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
    }
  }
  return [...facets]
    .filter(([, counts]) => [...counts.values()].some((count) => count < items.length))
    .map(([name, counts]) => {
      const options = [...counts].map(([value, count]) => new Option(`${value} (${count})`, value));
      return element("select", { name, ariaLabel: name }, new Option(`Any ${name.toLowerCase()}`, ""), ...options);
    });
}

function addFilters(list) {
  const items = [...list.querySelectorAll("[data-facets]")].map((node) => ({
    node,
    facets: JSON.parse(node.dataset.facets),
    text: node.textContent.toLowerCase(),
  }));
  const filters = selects(items);
  const hidden = items.length < FEWEST_TO_SEARCH;
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search", hidden });
  const count = element("output");
  const more = element("button", { className: "more" });
  let limit = Number(list.dataset.list);

  function update() {
    const chosen = filters.filter((select) => select.value);
    const wanted = search.value.trim().toLowerCase();
    let matches = 0;
    for (const { node, facets, text } of items) {
      node.hidden = !text.includes(wanted) || !chosen.every((select) => facets[select.name]?.includes(select.value));
      node.classList.toggle("folded", !node.hidden && ++matches > limit);
    }
    const terms = [...chosen.map((select) => select.value), wanted].filter(Boolean);
    count.value = terms.length ? `${matches} of ${items.length}: ${terms.join(", ")}` : "";
    more.textContent = `Show all ${matches}`;
    more.hidden = matches <= limit;
  }

  const controls = element("div", { className: "controls", oninput: update }, ...filters, search, count);
  more.addEventListener("click", () => {
    limit = Infinity;
    update();
  });
  list.prepend(controls);
  list.append(more);
  update();
}

document.querySelectorAll("[data-list]").forEach(addFilters);
