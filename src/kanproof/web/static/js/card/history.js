// What has happened to a card: its runs with their log, and its events.

import { session } from "../api.js";
import { h } from "../dom.js";
import { countOf, dollars, duration, now, sentence, statusName } from "../format.js";
import { chip, leftOut, reasonText, section, time } from "../parts.js";
import { kindOf } from "../views/timeline.js";
import { wholeLog } from "./files.js";

export const LOG_BYTES = 64 * 1024;

const WORTH_SAYING = ["reason", "error", "feedback", "reasons", "summary", "note", "filename"];

// The kinds of event whose own names would not be plain to a reader.
const EVENT_NAMES = {
  completed: "Handed in",
  completed_awaiting_qc: "Handed in for review",
  completion_blocked_hallucination: "Hand-in refused for a false claim",
  suspected_hallucinated_references: "Named something that was not found",
  protocol_violation: "Ended without handing in",
  spawned: "Worker started",
  spawn_failed: "Worker could not start",
  claimed: "Run began",
  reclaimed: "Put back in line",
  stale: "Worker went silent",
  heartbeat: "Still working",
  promoted: "Became ready",
  promoted_manual: "Queued by hand",
  dependency_wait: "Waits for another card",
  stranded: "Cannot start",
  gave_up: "Stopped for a person",
  qc_approved: "Passed review",
  qc_rejected: "Rejected in review",
  fidelity_started: "Rating began",
  specify_started: "Planning began",
  decompose_started: "Planning began",
  specified: "Rewritten by a planner",
  decomposed: "Split into cards",
  triage_declined: "Planner asked a question",
  goal_turn: "Went on towards its goal",
  codex_lane: "Codex was asked",
  tests_carried: "Tests written for later cards",
  tests_requested: "Asked for tests",
  fell_back: "Went on with its first hand-in",
  landing_waits: "Waits to land",
  forge_waits: "Waits for its pull request",
  pull_opened: "Pull request opened",
  pull_updated: "Pull request updated",
  pull_closed: "Pull request closed",
  located: "Found on the base again",
  job_fired: "Made by a schedule",
  job_skipped: "Its schedule skipped a turn",
};

const eventName = (kind) => EVENT_NAMES[kind] ?? sentence(kind);

/** The log as it is on show, if someone has selected some of it or scrolled back. */
function logBeingRead() {
  const box = document.querySelector(".log");
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && box && selection.containsNode(box, true);
  return (isSelected || box?.scrollTop < -4) && box.textContent;
}

export function runs({ dossier, log }) {
  if (!dossier.runs.length) return h("p.empty", null, "It has not run yet.");
  const { id: task_id, current_run_id } = dossier.task;
  const isLive = current_run_id && session.isLive;
  const held = logBeingRead();
  const text = held || log || "Nothing has been printed.";
  return [
    section(
      "Log",
      new Blob([log]).size >= LOG_BYTES && wholeLog("the log", { task_id }),
      h("div.log", { tabindex: 0, role: "group", "aria-label": "Log" }, h("pre", null, text)),
      h(
        "p.muted",
        null,
        held && isLive ? "Paused while you select or scroll back." : isLive && "Live",
      ),
    ),
    section("Runs", h("div.box", null, dossier.runs.toReversed().map(run))),
    leftOut(dossier.left_out.runs, "earlier run"),
  ];
}

function run(run) {
  const { usage } = run;
  const tokens = usage && usage.input_tokens + usage.cached_tokens + usage.output_tokens;
  return h(
    "div.row",
    { key: run.id },
    h("i.bar", { class: kindOf(run) }),
    h(
      "div.what",
      null,
      h(
        "p.line",
        null,
        h("b", null, sentence(run.outcome ?? "running")),
        `Run ${run.id}`,
        time(run.started_at),
      ),
      (run.error ?? run.summary) && h("p.reason", null, run.error ?? run.summary),
    ),
    h(
      "div.chips",
      null,
      run.purpose !== "work" && chip(run.purpose),
      chip(run.lane ?? "by hand"),
      chip(duration(Math.round((run.ended_at ?? now()) - run.started_at))),
      tokens > 0 && chip(countOf(tokens, "token")),
      usage?.cost_usd != null && chip(dollars(usage.cost_usd)),
    ),
  );
}

export const activity = ({ dossier }) => [
  h("ol.events", null, dossier.events.toReversed().map(event)),
  leftOut(dossier.left_out.events, "earlier event"),
];

function event({ id, kind, actor, payload, created_at }) {
  const { to_status, check, result, replaced = {}, ...facts } = payload ?? {};
  const said = check
    ? `${check}: ${result.replaceAll("_", " ")}`
    : WORTH_SAYING.map((name) => facts[name]).find(Boolean);
  return h(
    "li",
    { key: id },
    h(
      "p.line",
      null,
      h("b", null, eventName(kind)),
      to_status && chip(`→ ${statusName(to_status)}`),
      actor,
      time(created_at),
    ),
    said && h("p.reason", null, reasonText(String(said))),
    Object.keys(replaced).length > 0 &&
      h(
        "details",
        null,
        h("summary.muted", null, "The text before"),
        Object.values(replaced).map((text) => h("p.reason.typed", null, text)),
      ),
  );
}
