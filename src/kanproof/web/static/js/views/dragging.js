// Dragging a card. Only the statuses that it is offered take a drop.

import { session } from "../api.js";
import { h } from "../dom.js";
import { statusName } from "../format.js";
import { icon } from "../icons.js";
import { take, verbOf } from "../moves.js";
import { redraw } from "../route.js";

let held; // the card in hand
let over; // the status that it is above

function hold(card) {
  [held, over] = [card, undefined];
  setTimeout(redraw); // changing the page as a drag starts would end the drag
}

export const isHeld = (card) => held?.id === card.id;

export const draggable = (card) => ({
  draggable: String(session.canWrite),
  ondragstart: () => hold({ ...card, version: session.cursor }),
  ondragend: () => hold(undefined),
});

export function dropTarget(status) {
  const offer = held?.offers.find(({ to }) => to === status);
  if (!offer) return { class: held && held.status !== status && "refuses" };
  return {
    class: ["accepts", over === status && "over"],
    ondragover: (event) => {
      event.preventDefault();
      if (over === status) return;
      over = status;
      redraw();
    },
    ondrop: (event) => {
      event.preventDefault();
      take(offer, held, held.version);
      hold(undefined);
    },
  };
}

/** Every legal move, since empty columns are hidden and others may be out of sight. */
export function tray() {
  const target = (offer) =>
    h(
      "div.target",
      { key: offer.to, ...dropTarget(offer.to) },
      icon(offer.to),
      h("b", null, verbOf(offer, held)),
      h("span.muted", null, statusName(offer.to)),
    );
  return held && h("div.tray", null, held.offers.map(target));
}
