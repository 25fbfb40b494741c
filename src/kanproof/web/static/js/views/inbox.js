// What needs a person, beside the card that they are deciding on.

import { h } from "../dom.js";
import { pileSize } from "../format.js";
import { icon } from "../icons.js";
import { NEEDS, nothing, briefReason, time } from "../parts.js";
import { addressOf, addressWith, cardAddress, go } from "../route.js";

const MOST = 1000;

export const title = "Inbox";
export const load = ({ limit }, ask) => ask("inbox", { limit });
export const tiles = (inbox) => inbox.cards;
export const holdsCard = () => matchMedia("(width > 860px)").matches;

/** The choice goes in the address, so that a new arrival never takes the open card's place. */
export function arrived({ route, data }) {
  const [first] = data.cards;
  if (first && !route.card && holdsCard()) go(cardAddress(first.id), { replace: true });
}

export function draw({ route, data: { cards, pile } }, pane) {
  const clear = nothing(
    "check",
    "Nothing needs you",
    h("p", null, "Questions, and work to approve, arrive here."),
  );
  if (!cards.length && !pane) return clear;
  const rows = cards.map((card) => row(card, card.id === route.card));
  const isCut = pile.or_more || pile.count > cards.length;
  const more = route.limit
    ? h("a.button", { href: addressOf({ view: "report" }) }, "The report has them all")
    : h("a.button", { href: addressWith({ limit: MOST }) }, "Show more");
  const rest = isCut && h("p.cut", null, `These are the first of ${pileSize(pile)}.`, more);
  return h("div.inbox", null, h("div.pile", null, cards.length ? rows : clear, rest), pane);
}

function row(card, isOpen) {
  return h(
    "a.item",
    {
      key: card.id,
      href: cardAddress(card.id),
      "data-card": card.id,
      "aria-current": isOpen && "true",
    },
    icon(card.status),
    h("h2", null, card.title),
    time(card.updated_at),
    h("p.reason", null, h("b", null, NEEDS[card.need]), " · ", briefReason(card.reason ?? "")),
  );
}
