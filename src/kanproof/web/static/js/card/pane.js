// One card: its heading, what it needs, its tabs, and the place to answer.

import { tell } from "../acts.js";
import { session } from "../api.js";
import { h } from "../dom.js";
import { editCard, linkCard, reassignCard, undoCard } from "../forms.js";
import { icon } from "../icons.js";
import { chooseMove, take } from "../moves.js";
import * as parts from "../parts.js";
import { addressWith, cardAddress } from "../route.js";
import { changes, forgetDiff, loadDiff } from "./changes.js";
import { checks, hasFailed } from "./checks.js";
import { composer } from "./composer.js";
import { chooseFiles, takesFiles } from "./files.js";
import { LOG_BYTES, activity, runs } from "./history.js";
import { overview } from "./overview.js";

const TABS = {
  overview: { name: "Overview", draw: overview },
  changes: { name: "Changes", draw: changes, count: ({ work }) => work?.files },
  checks: { name: "Checks", draw: checks, count: ({ work }) => work?.checks.length },
  runs: { name: "Runs", draw: runs, count: (dossier) => dossier.runs.length },
  timeline: { name: "Timeline", draw: activity },
};

let opened = {}; // the open card's id, and the tab that it opened on

export async function load(route, ask) {
  if (opened.card !== route.card) {
    opened = { card: route.card };
    forgetDiff();
  }
  if (!route.card) return undefined;
  const dossier = await ask("dossier", { task_id: route.card, whole: route.whole }).catch(
    (refusal) => {
      if (refusal.code === "not_found") return { missing: refusal.message };
      throw refusal;
    },
  );
  if (dossier.missing) return dossier;
  const task_id = dossier.task.id;
  if (opened.card === route.card) opened.tab ??= firstTab(dossier);
  const tab = Object.hasOwn(TABS, route.tab) ? route.tab : (opened.tab ?? "overview");
  const [diff, log] = await Promise.all([
    loadDiff(dossier, ask, { isWanted: tab === "changes" }),
    tab === "runs" && ask("log", { task_id, tail: LOG_BYTES }),
  ]);
  return { dossier, tab, diff, log: log.log };
}

/** Whichever holds what a person must look at. */
function firstTab({ tile, work, red_base }) {
  if (["approval", "review"].includes(tile.need) && work?.commit) return "changes";
  if (tile.need && (red_base || hasFailed(work))) return "checks";
  return tile.status === "running" ? "runs" : "overview";
}

export const isTailing = ({ card }) => card?.tab === "runs" && card.dossier.task.current_run_id;

export function draw({ card, summary, route }, { floats, warning }) {
  const settings = {
    key: route.card,
    class: floats && "floats",
    tabindex: -1,
    "aria-label": "Card",
    ...(card.dossier && takesFiles(card.dossier.task.id)),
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
      session.isLive ? parts.badge(dossier.tile) : h("span.badge.urgent", null, "Offline"),
      h("code", null, dossier.task.id),
      tools(dossier, summary),
      floats && close,
    ),
    floats && warning,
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

function tools(dossier, summary) {
  const { task, tile, version } = dossier;
  const stop = task.status === "running" && tile.offers.find(({ to }) => to === "blocked");
  const tool = (mark, label, act) =>
    parts.action([icon(mark), h("span", null, label)], act, {
      kind: "quiet",
      key: label,
      "aria-label": label,
      title: label,
    });
  return h(
    "div.tools",
    null,
    stop && tool("stop", "Stop", () => take(stop, tile, version)),
    task.landed_commit && !task.reverted && tool("undo", "Undo", () => undoCard(task).catch(tell)),
    tool("edit", "Edit", () => editCard(dossier, summary)),
    tool("file", "Attach", () => chooseFiles(task.id)),
    tool("lanes", "Reassign", () => reassignCard(dossier, summary)),
    tool("graph", "Link", () => linkCard(task)),
    tile.offers.length > 0 && tool("move", "Move", () => chooseMove(tile, version)),
  );
}

function callout({ task, tile, commands, remarks, question, work }) {
  const needsTerminal = ["deploy", "planning"].includes(tile.need) || commands.includes("doctor");
  const why = task.reason && [
    tile.need && h("b", null, parts.NEEDS[tile.need]),
    question ? parts.prose(question) : h("p", null, parts.reasonText(task.reason)),
    needsTerminal && commands.map((words) => parts.command(`kanproof ${words}`)),
  ];
  return [
    why && h("div.callout", { class: tile.need && "urgent" }, why),
    tile.need === "review" &&
      task.last_qc_feedback &&
      h("p.aside.typed", null, "The last review asked: ", task.last_qc_feedback),
    remarks.map((remark) => h("p.aside", null, remark)),
    work?.pull_url &&
      h(
        "p",
        null,
        h("a.button", { href: work.pull_url, ...parts.ELSEWHERE }, "Open its pull request"),
      ),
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
