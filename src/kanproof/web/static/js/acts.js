// Changing the board, once, and saying how it went.

import { post } from "./api.js";
import { h } from "./dom.js";
import { draftOf, keepDraft } from "./drafts.js";
import { icon } from "./icons.js";
import { reasonText } from "./parts.js";
import { reload } from "./route.js";

const onTheirWay = new Map(); // replies, by what was asked
let unanswered; // the last request, until it is known to have arrived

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

/**
 * Perform an operation. `done` is what to say, or gives that from the reply. A refusal is thrown.
 * A second try carries the first one's id, so the server does not do it twice. `draft` names the
 * draft that it sends, which keeps that id even if its text is changed or its tab is closed.
 */
export function perform(operation, args, done, draft) {
  const asked = JSON.stringify([operation, { ...args, if_version: null }]);
  if (!onTheirWay.has(asked)) {
    const reply = send({ operation, asked }, args, done, draft);
    onTheirWay.set(
      asked,
      reply.finally(() => onTheirWay.delete(asked)),
    );
  }
  return onTheirWay.get(asked);
}

async function send({ operation, asked }, args, done, draft) {
  const remember = (sent) => draft && draftOf(draft) && keepDraft(draft, { sent });
  const forget = () => remember((unanswered = undefined));
  const earlier = draft && draftOf(draft)?.sent;
  const request_id =
    (earlier?.operation === operation && earlier.request_id) ||
    (unanswered?.asked === asked && unanswered.request_id) ||
    crypto.getRandomValues(new Uint32Array(4)).join("-");
  unanswered = { asked, request_id };
  remember({ operation, request_id });
  try {
    const reply = await post(operation, { ...args, request_id });
    forget();
    if (done) toast(typeof done === "function" ? done(reply) : done);
    for (const warning of reply.warnings ?? []) toast(warning, { failed: true });
    return reply;
  } catch (refusal) {
    if (refusal.code !== "already_done") throw refusal;
    forget();
    if (!refusal.details.is_same) {
      refusal.message += " Sending this again would do it a second time.";
      throw refusal;
    }
    toast(refusal.message);
    return refusal.details;
  } finally {
    reload();
  }
}

export const tell = (refusal) => toast(refusal.message, { failed: true });

/** As `perform`, but a refusal is shown, and gives undefined. */
export const attempt = (...call) => perform(...call).catch(tell);

/** By a double click's second half, or a held key's repeat, another button may be in its place. */
export function ignoreRepeats() {
  const ignoreIf = (isRepeat) => (event) => {
    if (!isRepeat(event) || !event.target.closest?.("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener(
    "click",
    ignoreIf(({ detail }) => detail > 1),
    { capture: true },
  );
  addEventListener(
    "keydown",
    ignoreIf(({ repeat, key }) => repeat && key === "Enter"),
    { capture: true },
  );
}
