// One card: its heading, what it needs, its tabs, and the place to answer.

import { session } from "../api.js";
import { h } from "../dom.js";
import { editCard, linkCard, reassignCard } from "../forms.js";
import { icon } from "../icons.js";
import { chooseMove } from "../moves.js";
import * as parts from "../parts.js";
import { addressWith, cardAddress } from "../route.js";
import { changes, loadDiff } from "./changes.js";
import { checks, hasFailed } from "./checks.js";
import { composer } from "./composer.js";
import { activity, runs } from "./history.js";
import { overview } from "./overview.js";

const LOG_BYTES = 64 * 1024;
const TABS = {
  overview: { name: "Overview", draw: overview },
  changes: { name: "Changes", draw: changes, count: ({ work }) => work?.files },
  checks: { name: "Checks", draw: checks, count: ({ work }) => work?.checks.length },
  runs: { name: "Runs", draw: runs, count: (dossier) => dossier.runs.length },
  timeline: { name: "Timeline", draw: activity },
};

let opened = {}; // the open card's id, and the tab that it opened on

export async function load(route, ask) {
  const dossier = await ask("dossier", { task_id: route.card }).catch((refusal) => {
    if (refusal.code === "not_found") return { missing: refusal.message };
    throw refusal;
  });
  if (dossier.missing) return dossier;
  const task_id = dossier.task.id;
  if (opened.task_id !== task_id) opened = { task_id, tab: firstTab(dossier) };
  const tab = Object.hasOwn(TABS, route.tab) ? route.tab : opened.tab;
  const [diff, log] = await Promise.all([
    loadDiff(dossier, ask, { isWanted: tab === "changes" }),
    tab === "runs" && ask("log", { task_id, tail: LOG_BYTES }),
  ]);
  return { dossier, tab, diff, log: log.log };
}

/** Whichever holds what a person must look at. */
function firstTab({ tile, work }) {
  if (["approval", "review"].includes(tile.need) && work?.commit) return "changes";
  if (tile.need && hasFailed(work)) return "checks";
  return tile.status === "running" ? "runs" : "overview";
}

export const isTailing = ({ card }) => card?.tab === "runs" && card.dossier.task.current_run_id;

export function draw({ card, summary, route }, { floats }) {
  const settings = {
    key: route.card,
    class: floats && "floats",
    tabindex: -1,
    "aria-label": "Card",
  };
  const frame = (...content) =>
    h("section.pane", { ...settings, role: floats && "dialog" }, content);
  const close = h(
    "a.button.quiet.square",
    { href: cardAddress(null), "aria-label": "Close" },
    icon("close"),
  );
  if (card.missing) {
    return frame(
      h("div.bar", null, close),
      parts.nothing("search", "No such card", h("p", null, card.missing)),
    );
  }
  const { dossier, tab } = card;
  return frame(
    h(
      "div.bar",
      null,
      parts.badge(dossier.tile),
      h("code", null, dossier.task.id),
      tools(dossier, summary),
      floats && close,
    ),
    h(
      "div.sheet",
      null,
      h("h2", null, dossier.task.title),
      callout(dossier),
      h(
        "nav.tabs",
        { "aria-label": "Parts of the card" },
        Object.keys(TABS).map((each) => tabLink(each, card)),
      ),
      h("div.tab", { key: tab }, TABS[tab].draw(card, summary)),
    ),
    session.canWrite && composer(card, summary),
  );
}

function tools({ task, tile }, summary) {
  const tool = (mark, label, act) =>
    parts.action([icon(mark), h("span", null, label)], act, { kind: "quiet", "aria-label": label });
  return h(
    "div.tools",
    null,
    tool("edit", "Edit", () => editCard(task)),
    tool("lanes", "Reassign", () => reassignCard(task, summary)),
    tool("graph", "Link", () => linkCard(task)),
    tile.offers.length > 0 && tool("move", "Move", () => chooseMove(tile)),
  );
}

function callout({ task, tile, commands, remarks }) {
  const needsTerminal = ["deploy", "planning"].includes(tile.need) || commands.includes("doctor");
  const why = task.reason && [
    tile.need && h("b", null, parts.NEEDS[tile.need]),
    h("p", null, parts.reasonText(task.reason)),
    needsTerminal && commands.map((words) => parts.command(`kanproof ${words}`)),
  ];
  return [
    why && h("div.callout", { class: tile.need && "urgent" }, why),
    remarks.map((remark) => h("p.aside", null, remark)),
  ];
}

function tabLink(tab, card) {
  const count = TABS[tab].count?.(card.dossier);
  const settings = {
    key: tab,
    href: addressWith({ tab }),
    "aria-current": tab === card.tab && "true",
  };
  return h("a", settings, TABS[tab].name, count > 0 && h("span.muted", null, count));
}
