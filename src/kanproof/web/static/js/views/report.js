// The morning report, as the server has worked it out for the terminal too.

import { h } from "../dom.js";
import { dollars, number } from "../format.js";
import { icon } from "../icons.js";
import * as parts from "../parts.js";
import { addressWith, cardAddress, go } from "../route.js";
import { figure } from "./figures.js";
import { timeline } from "./timeline.js";

const PERIODS = { 12: "Last 12 hours", 24: "Last 24 hours", 72: "Last 3 days", 168: "Last 7 days" };
const PAGE = 50;

export const title = "Report";

export async function load({ hours = 24, limit = PAGE }, ask) {
  const night = await ask("night", { hours });
  const report = await ask("report", { since: night.since, limit });
  return { night, report, hours, limit: Number(limit) };
}

export const tools = ({ data }) =>
  parts.select("Period", PERIODS, data.hours, (hours) => go(addressWith({ hours })));

export function draw({ data: { night, report, hours, limit } }) {
  const period = hours > 48 ? `last ${hours / 24} days` : `last ${hours} h`;
  const costs = Object.entries(night.cost_by_lane).sort((a, b) => b[1] - a[1]);
  const cards = new Map(report.cards.map((card) => [card.id, card]));
  const atLeast = report.groups.some(({ count }) => count > limit) ? "At least " : "";
  const shared = ([text, ids]) => `${atLeast}${ids.length} cards: ${text}`;
  const notes = [...Object.entries(report.repeated).map(shared), ...report.notes];
  return h(
    "div.page",
    { key: title, tabindex: 0 },
    figures(report, period),
    report.groups.map((group) => list(group, { cards, limit, repeated: report.repeated })),
    notes.length > 0 && block("Notes", notes.map((note) => h("p.row", null, note))),
    block(
      "The night, by lane",
      night.runs.length ? timeline(night) : h("p.empty", null, "Nothing ran."),
    ),
    !night.is_whole && h("p.muted", null, "Only the latest runs are drawn."),
    costs[0]?.[1] > 0 &&
      block(
        `Spent by each lane, ${period}`,
        h(
          "div.costs",
          null,
          costs.map((cost) => costRow(cost, costs[0][1])),
        ),
      ),
  );
}

const figures = ({ counts, cost_usd }, period) =>
  h(
    "div.figures",
    null,
    figure(
      "inbox",
      number(counts.needs_you),
      "Needs you now",
      { view: "inbox" },
      counts.needs_you > 0 && "urgent",
    ),
    figure("verified", number(counts.not_proven), `Not proven, ${period}`),
    figure("proven", number(counts.proven + counts.worth_reading), `Proven, ${period}`),
    figure("todo", number(counts.waiting), "Waiting now"),
    figure(null, dollars(cost_usd), "Cost of these cards"),
  );

const block = (heading, content, count) =>
  h(
    "section",
    { key: heading },
    h("h2", null, heading, h("span.muted", null, count)),
    h("div.box", null, content),
  );

function list({ heading, count, entries }, { cards, limit, repeated }) {
  const rows = entries.flatMap(({ cards: ids, reason }) => {
    const isShared = ids.length > 1;
    const shared = [`Each of these ${ids.length}: `, parts.briefReason(reason ?? "")];
    return [
      isShared && h("p.row.shared", null, h("span.brief", null, shared)),
      ...ids.map((id) => row(cards.get(id), !isShared && reason, repeated)),
    ];
  });
  const showMore = () => go(addressWith({ limit: limit * 4 }), { replace: true });
  const more = parts.button(`Show more of ${number(count - limit)}`, showMore, { kind: "quiet" });
  return block(heading, [rows, count > limit && h("div.row", null, more)], number(count));
}

function row(card, reason, repeated) {
  const proven = ["proven", "worth_reading"].includes(card.group);
  return h(
    "a.row",
    { key: card.id, href: cardAddress(card.id), "data-card": card.id },
    icon(parts.standing({ ...card, proven })),
    h(
      "div.what",
      null,
      h("h3", null, card.title),
      reason && h("p.reason.brief", null, parts.briefReason(reason)),
      card.summary && h("p.reason.brief", null, "Worker: ", h("q", null, card.summary)),
      card.remarks.map((text) => !Object.hasOwn(repeated, text) && h("p.aside", null, text)),
    ),
    h("div.chips", null, card.facts.map((fact) => parts.chip(fact))),
  );
}

const costRow = ([lane, cost], highest) => [
  h("span.name", null, lane),
  parts.meter(cost / highest),
  h("b", null, dollars(cost)),
];
