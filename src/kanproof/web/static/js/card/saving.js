// A file is only ever saved, never shown: shown, an agent's HTML would run as this page.

import { h } from "../dom.js";

export function save(filename, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: filename }).click();
  URL.revokeObjectURL(href);
}
