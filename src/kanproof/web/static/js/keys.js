// The keyboard.

import { session } from "./api.js";
import { dialog } from "./dialogs.js";
import { h } from "./dom.js";
import { createCard } from "./forms.js";
import { chooseMove } from "./moves.js";
import { addressOf, cardAddress, current, go } from "./route.js";
import { VIEWS } from "./views/all.js";

const HELP = [
  ["1 – 6", "Go to a view"],
  ["j k", "Next card, previous card"],
  ["h l", "Column to the left, to the right"],
  ["Enter", "Open the card"],
  ["m", "Move the card"],
  ["r", "Write on the open card"],
  ["Ctrl Enter", "Send the comment, answer or form"],
  ["c", "New card"],
  ["/", "Search"],
  ["Esc", "Close"],
];
const ARROWS = { ArrowDown: "j", ArrowUp: "k", ArrowLeft: "h", ArrowRight: "l" };

export function showKeys() {
  const rows = HELP.map(([keys, does]) => [
    h("dt", null, does),
    h("dd", null, h("kbd", null, keys)),
  ]);
  dialog("Keyboard", h("dl.keys", null, rows));
}

/** `shown()` gives what is on the screen. */
export function listenForKeys(shown) {
  addEventListener("keydown", (event) => {
    if (event.metaKey || event.ctrlKey || event.altKey || !shown()) return;
    if (document.querySelector("dialog")) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const key = (event.target.dataset.card && ARROWS[event.key]) || event.key;
    const act = actions(shown())[key];
    if (act) event.preventDefault();
    act?.();
  });
}

function actions({ summary, data, view, card }) {
  const views = Object.keys(VIEWS).map((name, n) => [n + 1, () => go(addressOf({ view: name }))]);
  const focused = document.activeElement.dataset.card;
  const tile = card?.dossier?.tile ?? view.tiles?.(data).find(({ id }) => id === focused);
  return {
    ...Object.fromEntries(views),
    j: () => step(1),
    k: () => step(-1),
    h: () => cross(-1),
    l: () => cross(1),
    m: () => session.canWrite && tile && chooseMove(tile),
    r: () => document.querySelector(".composer textarea")?.focus(),
    c: () => session.canWrite && createCard(summary),
    "/": () => document.querySelector("input[type=search]")?.focus(),
    "?": showKeys,
    Escape: () => current().card && go(cardAddress(null)),
  };
}

/** With a card open, this opens its neighbour; otherwise it moves the focus. */
function step(by) {
  const links = [...document.querySelectorAll("[data-card]")];
  const open = current().card;
  const here = open ?? document.activeElement.dataset.card;
  const next = links[links.findIndex((link) => link.dataset.card === here) + by];
  next?.focus();
  if (open) next?.click();
}

function cross(by) {
  const columns = [...document.querySelectorAll(".column:has([data-card])")];
  const here = columns.indexOf(document.activeElement.closest(".column"));
  columns[here + by]?.querySelector("[data-card]").focus();
}
