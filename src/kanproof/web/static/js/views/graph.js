// Which cards wait for which, as a picture.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { NEEDS, nothing, standing, standingName } from "../parts.js";
import { addressOf, cardAddress } from "../route.js";
import { layOut } from "./layout.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [224, 58, 288, 76];

export const title = "Graph";
export const load = ({ around }, ask) => ask("graph", { task_id: around });
export const tiles = (graph) => graph.cards;

export const tools = ({ route, data }) => [
  !data.is_whole && h("span.muted", null, `Only ${data.cards.length} cards are shown.`),
  route.around && h("a.button", { href: addressOf({ view: "graph" }) }, "Show the whole graph"),
];

export function draw({ data: { cards, links } }) {
  if (!cards.length) {
    const advice = "Open a card and choose Link, or say in a plan what it comes after.";
    return nothing("graph", "No card waits for another", h("p", null, advice));
  }
  const places = layOut(cards.map((card) => card.id), links);
  const corner = (id) => [places.get(id).column * ACROSS, places.get(id).row * DOWN];
  const corners = cards.map((card) => corner(card.id));
  const width = Math.max(...corners.map(([x]) => x)) + WIDTH;
  const height = Math.max(...corners.map(([, y]) => y)) + HEIGHT;
  const isDone = new Set(cards.filter((card) => card.status === "done").map((card) => card.id));
  const arrows = links.map(([from, to]) => arrow(corner(from), corner(to), isDone.has(from)));
  return h(
    "div.graph",
    null,
    h(
      "div.canvas",
      { style: { width: `${width}px`, height: `${height}px` } },
      h("svg", { width, height, "aria-hidden": "true" }, arrows),
      cards.map((card, n) => node(card, corners[n])),
    ),
  );
}

function arrow([fromX, fromY], [toX, toY], isReleased) {
  const [x1, y1, x2, y2] = [fromX + WIDTH, fromY + HEIGHT / 2, toX - 3, toY + HEIGHT / 2];
  const [bend, pull] = [x2 - (ACROSS - WIDTH), (ACROSS - WIDTH) / 2];
  const curve = `M${x1} ${y1}H${Math.max(bend, x1)}C${x2 - pull} ${y1} ${x2 - pull} ${y2} ${x2} ${y2}`;
  const kind = isReleased ? "released" : "holds";
  return [h("path", { class: kind, d: curve }), h("path", { d: `M${x2 - 4} ${y2 - 4}l4 4-4 4` })];
}

function node(card, [x, y]) {
  const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
  const settings = { key: card.id, "data-card": card.id, title: card.reason, style };
  return h(
    "a.node",
    { ...settings, href: cardAddress(card.id), class: `is-${standing(card)}` },
    icon(standing(card)),
    h("b", null, card.title),
    h("span.muted", null, NEEDS[card.need] ?? standingName(card)),
  );
}
