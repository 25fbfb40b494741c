// Changing the board, and saying how it went.

import { post } from "./api.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { reasonText } from "./parts.js";
import { reload } from "./route.js";

export function toast(message, { failed = false } = {}) {
  const mark = icon(failed ? "blocked" : "check");
  const note = h(
    "div.toast",
    { class: failed && "failed" },
    mark,
    h("p", null, reasonText(message)),
  );
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), failed ? 9000 : 3000);
}

/** Perform an operation. A refusal is thrown. */
export async function perform(operation, args, done) {
  try {
    const reply = await post(operation, args);
    if (done) toast(done);
    for (const warning of reply.warnings ?? []) toast(warning, { failed: true });
    return reply;
  } finally {
    reload();
  }
}

export const tell = (refusal) => toast(refusal.message, { failed: true });

/** As `perform`, but a refusal is shown, and gives undefined. */
export const attempt = (...call) => perform(...call).catch(tell);
