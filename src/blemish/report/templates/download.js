// Saves a file that the page holds, so that the download still works when the page is sent on alone.

for (const button of document.querySelectorAll("[data-download]")) {
  const { download, content } = button.dataset;
  button.hidden = false;
  button.addEventListener("click", () => Object.assign(document.createElement("a"), { download, href: content }).click());
}
