// Images that are dropped on the page, and the corrections that are downloaded from it.

import { byId, element, warn } from "../shared/dom.js";
import { request } from "../shared/server.js";

const MOST_WARNINGS = 5;

async function inspect(files) {
  const refused = [];
  for (const file of files) {
    const body = new FormData();
    body.append("file", file);
    await request("/predict", { method: "POST", body }).catch((error) =>
      refused.push(`${file.name}: ${error.message}`),
    );
  }
  warn("upload", ...refused.slice(0, MOST_WARNINGS));
}

export function acceptFiles() {
  byId("files").onchange = ({ target }) => inspect([...target.files]).then(() => (target.value = ""));
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    inspect([...event.dataTransfer.files]);
  };
}

export async function exportCorrections() {
  byId("export").disabled = true;
  try {
    const reply = await request("/corrections.zip");
    const href = URL.createObjectURL(await reply.blob());
    element("a", { href, download: "corrections.zip" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 600_000);
    const leftOut = Number(reply.headers.get("Left-Out"));
    warn(
      "export",
      ...(leftOut ? [`Left out of the export: ${leftOut}. README.txt in the archive says which, and why.`] : []),
    );
  } catch (error) {
    warn("export", `Nothing was exported: ${error.message}`);
  }
  byId("export").disabled = false;
}
