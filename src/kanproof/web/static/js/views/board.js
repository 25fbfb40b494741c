// The board: a column for each status that has cards.

import { laneChoices } from "../dialogs.js";
import { h } from "../dom.js";
import { createCard } from "../forms.js";
import { dollars, number, statusName } from "../format.js";
import { icon } from "../icons.js";
import * as parts from "../parts.js";
import { addressOf, addressWith, cardAddress, current, go, reload } from "../route.js";
import { draggable, dropTarget, isHeld, tray } from "./dragging.js";
import { figures } from "./figures.js";

const MORE = 50;
const PAGE = 500;
const TYPING_PAUSE = 120;

const lengths = new Map(); // by status, for columns that were asked to show more
let typing;

export const title = "Board";
export const tiles = (columns) => columns.flatMap((column) => column.cards);

export async function load({ q, assignee, tenant, verified, archived }, ask) {
  const filters = { q, assignee, tenant, verified };
  const { columns } = await ask("columns", filters);
  const shown = columns.filter(({ status, count }) => count && (status !== "archived" || archived));
  const lengthen = async (column) => {
    const [{ status }, cards] = [column, []];
    if (!lengths.has(status)) return column;
    for (let after; after !== null && cards.length < lengths.get(status);) {
      const limit = Math.min(lengths.get(status) - cards.length, PAGE);
      const page = await ask("browse", { ...filters, status, after, limit });
      cards.push(...page.cards);
      after = page.next;
    }
    return { ...column, cards };
  };
  return Promise.all(shown.map(lengthen));
}

/** The address may have changed by a link, or by going back. */
export function arrived({ route }) {
  const box = document.querySelector("input[type=search]");
  if (!typing && box.value !== (route.q ?? "")) box.value = route.q ?? "";
}

export function tools({ route, summary }) {
  const oninput = ({ target }) => {
    const filter = () => {
      typing = undefined;
      if ((current().q ?? "") === target.value || !target.isConnected) return;
      go(addressWith({ q: target.value }), { replace: Boolean(current().q) }); // one step for Back
    };
    clearTimeout(typing);
    typing = setTimeout(filter, TYPING_PAUSE);
  };
  const onkeydown = (event) => {
    if (event.key !== "Escape") return;
    event.target.value = "";
    oninput(event);
  };
  const search = { type: "search", placeholder: "Search", "aria-label": "Search", maxlength: 80 };
  const kinds = {
    "": "All cards",
    true: "Verified",
    false: "Done, not verified",
    archived: "With archived",
  };
  const showKind = (kind) => {
    const archived = kind === "archived" && "true";
    go(addressWith({ archived, verified: !archived && kind }));
  };
  const lanes = laneChoices(summary.lanes, "All lanes");
  return [
    h("label.search", null, icon("search"), h("input", { ...search, oninput, onkeydown })),
    parts.select("Lane", lanes, route.assignee, (assignee) => go(addressWith({ assignee }))),
    parts.select("Show", kinds, route.archived ? "archived" : route.verified, showKind),
  ];
}

export function draw({ summary, data: columns }) {
  if (!summary.cards) return firstStep(summary);
  const all = h("a.button", { href: addressOf({ archived: "true" }) }, "Show every card");
  return [
    figures(summary),
    columns.length
      ? h("div.columns", null, columns.map(column))
      : parts.nothing("search", "No card matches", all),
    tray(),
  ];
}

function firstStep(summary) {
  return parts.nothing(
    "board",
    "Give your agents a night's work",
    !summary.lanes.length && [
      h(
        "p",
        null,
        "First name an agent and a check, in your repository. Then start this server again.",
      ),
      parts.command("kanproof init"),
    ],
    h("p", null, "Load a Markdown task list, and each item becomes a card."),
    parts.command("kanproof load TODO.md"),
    parts.action("Or write the first card here", () => createCard(summary)),
  );
}

function column({ status, count, cards }) {
  const rest = count - cards.length;
  const showMore = () => {
    lengths.set(status, cards.length + Math.max(MORE, cards.length));
    reload();
  };
  const more = parts.button(`Show more of ${number(rest)}`, showMore, { kind: "quiet" });
  return h(
    "section.column",
    { key: status, "data-status": status, ...dropTarget(status) },
    h("h2", null, icon(status), statusName(status), h("span.muted", null, number(count))),
    h("div.stack", null, cards.map(tile), rest > 0 && more),
  );
}

function tile(card) {
  const cost = card.cost_usd != null && h("span", null, dollars(card.cost_usd));
  const kinds = [`is-${parts.standing(card)}`, isHeld(card) && "held"];
  return h(
    "a.tile",
    {
      key: card.id,
      href: cardAddress(card.id),
      "data-card": card.id,
      class: kinds,
      ...draggable(card),
    },
    h("div.line", null, h("code", null, card.id), cost, parts.time(card.updated_at)),
    h("h3", null, card.title),
    card.reason && h("p.reason", null, parts.briefReason(card.reason)),
    h(
      "div.chips",
      null,
      card.status === "done" && parts.badge(card),
      card.proof_in_brief && !card.reverted && parts.chip(card.proof_in_brief),
      card.need && h("span.badge.urgent", null, parts.NEEDS[card.need]),
      card.priority !== 0 && parts.chip(icon("priority"), card.priority),
      card.assignee && parts.chip(card.assignee),
    ),
  );
}
