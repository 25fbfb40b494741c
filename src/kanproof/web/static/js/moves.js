// Moving a card. Which moves are legal is the server's to say, in each card's `offers`.

import { attempt, perform } from "./acts.js";
import { dialog, field, form } from "./dialogs.js";
import { h } from "./dom.js";
import { statusName } from "./format.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";

const note = (label) => field(label, "reason", { tag: "textarea", rows: 3 });

// How each operation is put to a person. Those with `ask` want a word, or a second thought.
const WORDING = {
  promote: { verb: "Queue" },
  unblock: { verb: "Unblock", ask: () => [note("Anything its next run should know")] },
  reclaim: { verb: "Reclaim", ask: () => [note("Why")], intro: "Its worker is stopped." },
  reopen: { verb: "Reopen", ask: () => [note("What is left to do")] },
  block: { verb: "Block", ask: () => [note("What it waits for")] },
  schedule: {
    verb: "Schedule",
    ask: () => [field("Until", "at", { placeholder: "in 2h, or an ISO time; blank for no end" })],
  },
  cancel: {
    verb: "Cancel card",
    kind: "danger",
    ask: () => [note("Why")],
    intro: "Its worker is stopped, and the cards that wait for it stay held.",
  },
  archive: {
    verb: "Archive",
    kind: "danger",
    ask: () => [],
    intro: "It leaves the board, and its workspace is removed.",
  },
};

export const verbOf = (offer) => WORDING[offer.operation].verb;

export function take(offer, card) {
  const { verb, ask, ...wording } = WORDING[offer.operation];
  const done = `Moved to ${statusName(offer.to)}.`;
  if (!ask) return attempt(offer.operation, { task_id: card.id }, done);
  const submit = (values) => {
    const given = Object.fromEntries(Object.entries(values).filter(([, text]) => text.trim()));
    if (given.at) given.tz = Intl.DateTimeFormat().resolvedOptions().timeZone;
    return perform(offer.operation, { task_id: card.id, ...given }, done);
  };
  return form({ title: `${verb}: ${card.title}`, fields: ask(), verb, submit, ...wording });
}

/** The way to move a card without dragging it. */
export function chooseMove(card) {
  const choice = (offer) =>
    button(
      [icon(offer.to), verbOf(offer), h("span.muted", null, statusName(offer.to))],
      () => {
        box.close();
        take(offer, card);
      },
      { kind: "quiet" },
    );
  const close = h(
    "div.buttons",
    null,
    button("Close", () => box.close()),
  );
  const box = dialog(`Move: ${card.title}`, h("div.menu", null, card.offers.map(choice)), close);
}
