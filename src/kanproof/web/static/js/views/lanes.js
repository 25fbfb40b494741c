// Lanes, with their pauses and budgets.

import { attempt } from "../acts.js";
import { h } from "../dom.js";
import { countOf, dollars } from "../format.js";
import { action, chip, command, meter, nothing, reasonText } from "../parts.js";
import { addressOf } from "../route.js";

export const title = "Lanes";
export const load = (_, ask) => ask("lanes");

export function draw({ summary, data: { lanes } }) {
  if (!lanes.length) {
    const advice = h(
      "p",
      null,
      "A lane is a name and a way to start an agent. This writes one for you:",
    );
    return nothing("lanes", "No lanes yet", advice, command("kanproof init"));
  }
  const whole =
    summary.budget_usd &&
    h("div.box.lane", null, spending("Cost of all lanes, last 24 h", summary));
  return h(
    "div.page",
    { key: title, tabindex: 0 },
    whole,
    h("div.lanes", null, lanes.map(laneBox)),
  );
}

function laneBox(lane) {
  const [operation, verb] = lane.paused ? ["resume_lane", "Resume"] : ["pause_lane", "Pause"];
  const toggle = () => attempt(operation, { lane: lane.name }, `${verb}d ${lane.name}.`);
  const running = lane.max_parallel ? `${lane.running} of ${lane.max_parallel}` : lane.running;
  const facts = [lane.agent ?? "command", lane.model, lane.role, lane.default && "default"];
  return h(
    "section.box.lane",
    { key: lane.name },
    h(
      "header",
      null,
      h("h2", null, h("a", { href: addressOf({ assignee: lane.name }) }, lane.name)),
      lane.paused && h("span.badge.urgent", null, "Paused"),
      action(verb, toggle, { "aria-label": `${verb} ${lane.name}` }),
    ),
    lane.description && h("p.muted", null, lane.description),
    h(
      "div.chips",
      null,
      facts.filter(Boolean).map((fact) => chip(fact)),
    ),
    lane.unpriced_runs > 0 && h("p.aside", null, unpriced(lane)),
    lane.reason && h("p.remark", null, reasonText(lane.reason)),
    h(
      "div.gauges",
      null,
      gauge("Running", running, lane.running, lane.max_parallel),
      spending("Cost, last 24 h", lane),
    ),
  );
}

function unpriced({ unpriced_runs, estimated_usd }) {
  const estimate = estimated_usd ? `, at an estimated ${dollars(estimated_usd)} more` : "";
  return `${countOf(unpriced_runs, "run")} reported no cost${estimate}.`;
}

function spending(label, { spent_usd: spent, budget_usd: budget }) {
  const text = budget ? `${dollars(spent ?? 0)} of ${dollars(budget)}` : dollars(spent);
  return gauge(label, text, spent ?? 0, budget);
}

const gauge = (label, text, used, most) =>
  h(
    "div.gauge",
    null,
    h("span.muted", null, label),
    h("b", null, text),
    most && meter(used / most, used >= most && "full"),
  );
