// What has happened to a card: its runs with their log, and its events.

import { h } from "../dom.js";
import { countOf, dollars, duration, now, sentence, statusName } from "../format.js";
import { chip, reasonText, section, time } from "../parts.js";
import { kindOf } from "../views/timeline.js";

const WORTH_SAYING = ["reason", "error", "feedback", "reasons", "summary", "note", "filename"];

export function runs({ dossier, log }) {
  if (!dossier.runs.length) return h("p.empty", null, "It has not run yet.");
  const text = log || "Nothing has been printed.";
  return [
    section(
      dossier.task.current_run_id ? "Live log" : "Log",
      h("div.log", { tabindex: 0, role: "group", "aria-label": "Log" }, h("pre", null, text)),
    ),
    section("Runs", h("div.box", null, dossier.runs.toReversed().map(run))),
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

export const activity = ({ dossier }) =>
  h("ol.events", null, dossier.events.toReversed().map(event));

function event({ id, kind, actor, payload, created_at }) {
  const { to_status, check, result, ...facts } = payload ?? {};
  const said = check
    ? `${check}: ${result}`
    : WORTH_SAYING.map((name) => facts[name]).find(Boolean);
  return h(
    "li",
    { key: id },
    h(
      "p.line",
      null,
      h("b", null, sentence(kind)),
      to_status && chip(`→ ${statusName(to_status)}`),
      actor,
      time(created_at),
    ),
    said && h("p.reason", null, reasonText(String(said))),
  );
}
