// Moving a card. Which moves are legal is the server's to say, in each card's `offers`.

import { attempt } from "./acts.js";
import { ZONE, session } from "./api.js";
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
  reclaim: {
    verb: "Restart",
    ask: () => [note("Why")],
    intro: "Its worker is stopped, and the card goes back in line for a new run.",
  },
  stop: {
    verb: "Stop",
    kind: "danger",
    ask: () => [note("Why")],
    intro: "Its worker is stopped and its work is kept. It waits until you unblock it.",
  },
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

const wordingOf = ({ operation }, card) =>
  WORDING[operation === "block" && card.status === "running" ? "stop" : operation];

export const verbOf = (offer, card) => wordingOf(offer, card).verb;

export const whereTo = ({ status }) => `Moved to ${statusName(status)}.`;

export function take(offer, card, version = session.cursor) {
  const { operation } = offer;
  const { verb, ask, ...wording } = wordingOf(offer, card);
  if (!ask) return attempt(operation, { task_id: card.id, if_version: version }, whereTo);
  const request = (changes) => {
    const given = Object.fromEntries(Object.entries(changes).filter(([, text]) => text.trim()));
    return [operation, { task_id: card.id, ...given, ...(given.at && { tz: ZONE }) }, whereTo];
  };
  const [title, draft] = [`${verb}: ${card.title}`, `${operation} ${card.id}`];
  return form({ title, draft, fields: ask(), verb, request, version, ...wording });
}

/** The way to move a card without dragging it. */
export function chooseMove(card, version = session.cursor) {
  const choice = (offer) =>
    button(
      [icon(offer.to), verbOf(offer, card), h("span.muted", null, statusName(offer.to))],
      () => {
        box.close();
        take(offer, card, version);
      },
      { kind: "quiet" },
    );
  const box = dialog(`Move: ${card.title}`, h("div.menu", null, card.offers.map(choice)));
}
