// A card's attachments and logs, on their way in and out.

import { attempt, tell, toast } from "../acts.js";
import { get, session } from "../api.js";
import { dialog } from "../dialogs.js";
import { h } from "../dom.js";
import { button, output } from "../parts.js";

const LARGEST = 25 * 2 ** 20; // the server's limit, which it would state only after the upload

/** A file is only ever saved, never shown: shown, an agent's HTML would run as this page. */
export function save(filename, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: filename }).click();
  URL.revokeObjectURL(href);
}

async function attach(task_id, files) {
  for (const file of [...files]) {
    const refuse = (why) => toast(`${file.name} was not attached: ${why}.`, { failed: true });
    const content_base64 = file.size <= LARGEST && (await base64Of(file));
    if (content_base64 === false) refuse("it is over 25 MiB");
    else if (content_base64 === undefined) refuse("it cannot be read as a file");
    else await attempt("attach", { task_id, filename: file.name, content_base64 }, "Attached.");
  }
}

const base64Of = (file) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.result?.replace(/^.*(,|:$)/, ""));
    reader.readAsDataURL(file);
  });

export function chooseFiles(task_id) {
  const onchange = ({ target }) => attach(task_id, target.files);
  h("input", { type: "file", multiple: true, onchange }).click();
}

/** Handlers for an element on which files can be dropped or pasted. */
export function takesFiles(task_id) {
  const take = (event, { files }) => {
    if (!session.canWrite || !files.length) return;
    event.preventDefault();
    attach(task_id, files);
  };
  return {
    ondragover: (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    },
    ondrop: (event) => take(event, event.dataTransfer),
    // Cells copied from a spreadsheet come as text and as a picture, and the text is what is meant.
    onpaste: (event) => {
      if (!event.clipboardData.types.includes("text/plain")) take(event, event.clipboardData);
    },
  };
}

/** Says that `what` is cut, with a button for the whole log, or for that of one check. */
export function wholeLog(what, query) {
  const show = async () => {
    const { log } = await get("log", query);
    const download = button("Download", () => save(`${query.task_id}.log`, log));
    dialog("The whole log", output(log, "The whole log"), download);
  };
  const all = button("Show the whole log", () => show().catch(tell));
  return h("p.cut", null, `This is only the end of ${what}.`, all);
}
