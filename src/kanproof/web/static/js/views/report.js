// The morning report.

import { h } from "../dom.js";
import { dollars } from "../format.js";
import { icon } from "../icons.js";
import * as parts from "../parts.js";
import { addressWith, cardAddress, go } from "../route.js";
import { figures } from "./figures.js";
import { timeline } from "./timeline.js";

const PERIODS = { 12: "Last 12 hours", 24: "Last 24 hours", 72: "Last 3 days", 168: "Last 7 days" };
const SECTIONS = { verified: "Verified", unproven: "Done, unproven", cancelled: "Cancelled" };

export const title = "Report";

export async function load({ hours = 24 }, ask) {
  const [night, inbox] = await Promise.all([ask("night", { hours }), ask("inbox")]);
  return { night, inbox, hours };
}

export const tools = ({ data }) =>
  parts.select("Period", PERIODS, data.hours, (hours) => go(addressWith({ hours })));

export function draw({ summary, data: { night, inbox, hours } }) {
  const finished = Object.groupBy(night.finished, ({ card }) => parts.standing(card));
  const costs = Object.entries(night.cost_by_lane).sort((a, b) => b[1] - a[1]);
  const total = costs.length ? costs.reduce((sum, [, cost]) => sum + cost, 0) : null;
  const totals = {
    ...summary,
    verified: finished.verified?.length ?? 0,
    unproven: finished.unproven?.length ?? 0,
    spent_usd: total,
  };
  return h(
    "div.page",
    { key: title, tabindex: 0 },
    figures(totals, hours > 48 ? `last ${hours / 24} days` : `last ${hours} h`),
    !night.is_whole &&
      h("p.muted", null, "This period holds too much to show, so these are the latest."),
    block(
      "The night, by lane",
      night.runs.length ? timeline(night) : h("p.empty", null, "Nothing ran."),
    ),
    list(
      "Needs you",
      inbox.cards.map((card) => ({ card, remarks: [] })),
    ),
    Object.entries(SECTIONS).map(([name, heading]) => list(heading, finished[name] ?? [])),
    total > 0 &&
      block(
        "Cost, by lane",
        h(
          "div.costs",
          null,
          costs.map((cost) => costRow(cost, costs[0][1])),
        ),
      ),
  );
}

const block = (heading, content, count) =>
  h(
    "section",
    { key: heading },
    h("h2", null, heading, h("span.muted", null, count)),
    h("div.box", null, content),
  );

const list = (heading, entries) =>
  entries.length > 0 && block(heading, entries.map(row), entries.length);

function row({ card, remarks }) {
  return h(
    "a.row",
    { key: card.id, href: cardAddress(card.id), "data-card": card.id },
    icon(parts.standing(card)),
    h(
      "div.what",
      null,
      h("h3", null, card.title),
      card.reason && h("p.reason", null, parts.briefReason(card.reason)),
      remarks.map((remark) => h("p.aside", null, remark)),
    ),
    h(
      "div.chips",
      null,
      card.landed_commit && parts.commitChip(card.landed_commit),
      card.cost_usd != null && parts.chip(dollars(card.cost_usd)),
    ),
  );
}

const costRow = ([lane, cost], highest) => [
  h("span.name", null, lane),
  parts.meter(cost / highest),
  h("b", null, dollars(cost)),
];
