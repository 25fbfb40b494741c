// Which cards wait for which, as a picture.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { NEEDS, nothing, standing, standingName } from "../parts.js";
import { addressOf, cardAddress } from "../route.js";
import { layOut } from "./layout.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [260, 76, 324, 94];

export const title = "Graph";
export const load = ({ around }, ask) => ask("graph", { task_id: around });
export const tiles = (graph) => graph.cards;

export const tools = ({ route, data }) => [
  !data.is_whole &&
    h(
      "span.muted",
      null,
      `Only ${data.cards.length} cards are shown. For another, open it and choose Show in the graph.`,
    ),
  route.around && h("a.button", { href: addressOf({ view: "graph" }) }, "Show the whole graph"),
];

export function draw({ data: { cards, links } }) {
  if (!cards.length) {
    const advice = "Open a card and choose Link, or say in a plan what it comes after.";
    return nothing("graph", "No card waits for another", h("p", null, advice));
  }
  const ids = cards.map((card) => card.id);
  const { places, routes } = layOut(ids, links);
  const corners = [...places.values()].map(corner);
  const width = corners.reduce((most, [x]) => Math.max(most, x), 0) + WIDTH;
  const height = corners.reduce((most, [, y]) => Math.max(most, y), 0) + HEIGHT;
  const done = new Set(cards.filter((card) => card.status === "done").map((card) => card.id));
  const arrows = routes.map((route, n) => arrow(route.map(corner), done.has(links[n][0])));
  return h(
    "div.graph",
    null,
    h(
      "div.canvas",
      { style: { width: `${width}px`, height: `${height}px` } },
      h("svg", { width, height, "aria-hidden": "true" }, arrows),
      cards.map((card) => node(card, corner(places.get(card.id)))),
    ),
  );
}

const corner = ({ column, row }) => [column * ACROSS, row * DOWN];

function arrow(corners, isReleased) {
  const [[left, top], ...rest] = corners.map(([x, y]) => [x, y + HEIGHT / 2]);
  const half = (ACROSS - WIDTH) / 2;
  const legs = rest.map(([x, y], n) => {
    const from = n ? rest[n - 1][1] : top;
    return `H${x - 2 * half}C${x - half} ${from} ${x - half} ${y} ${x - 2} ${y}`;
  });
  const [tipX, tipY] = rest.at(-1);
  return [
    h("path", { class: !isReleased && "holds", d: `M${left + WIDTH} ${top}${legs.join("")}` }),
    h("path", { d: `M${tipX - 6} ${tipY - 4}l4 4-4 4` }),
  ];
}

/** Titles that start alike differ at their ends, so it is the middle that goes. */
function shortened(title) {
  const letters = [...title];
  return letters.length > 52
    ? `${letters.slice(0, 22).join("")}… ${letters.slice(-26).join("")}`
    : title;
}

function node(card, [x, y]) {
  const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
  const hint = [card.title, card.reason].filter(Boolean).join("\n");
  const settings = { key: card.id, "data-card": card.id, title: hint, style };
  return h(
    "a.node",
    { ...settings, href: cardAddress(card.id), class: `is-${standing(card)}` },
    icon(standing(card)),
    h("b", null, shortened(card.title)),
    h("span.muted", null, h("code", null, card.id), " ", NEEDS[card.need] ?? standingName(card)),
  );
}
