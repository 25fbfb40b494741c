// Runs as bars along time, a band for each lane.

import { h } from "../dom.js";
import { dollars, duration, sentence } from "../format.js";
import { addressWith } from "../route.js";

const TICKS = 4;
const THINNEST = 0.004; // of the whole width
const KINDS = {
  finished: "Handed in or reviewed",
  stopped: "Stopped",
  failed: "Failed",
  live: "Running",
};

export function kindOf({ outcome }) {
  if (!outcome) return "live";
  if (["completed", "reviewed"].includes(outcome)) return "finished";
  return ["crashed", "timed_out", "spawn_failed", "stale"].includes(outcome) ? "failed" : "stopped";
}

export function timeline({ runs, since, now }) {
  const endOf = (run) => run.ended_at ?? now;
  const start = Math.max(since, Math.min(...runs.map((run) => run.started_at)));
  const span = Math.max(...runs.map(endOf), start + TICKS) - start;
  const placed = runs.map((run) => {
    const left = Math.min(Math.max(run.started_at - start, 0) / span, 1 - THINNEST);
    const width = Math.max((endOf(run) - start) / span - left, THINNEST);
    return { ...run, left, width, seconds: endOf(run) - run.started_at };
  });
  const lanes = Map.groupBy(placed, (run) => run.lane ?? "by hand");
  const ticks = Array.from({ length: TICKS + 1 }, (_, n) => tick(start + (span * n) / TICKS, span));
  const legend = Object.entries(KINDS).map(([kind, name]) =>
    h("span", null, h("i.bar", { class: kind }), name),
  );
  return h(
    "div.timeline",
    null,
    [...lanes].map(([lane, own]) => [
      h("span.name", null, lane),
      h("div.band", null, stack(own).map(bar)),
    ]),
    h("div.ticks", null, ticks),
    h("div.legend", null, legend),
  );
}

/** Gives each run the first row that is free when it starts. */
function stack(runs) {
  const ends = [];
  return runs.map((run) => {
    const free = ends.findIndex((end) => end <= run.left + THINNEST);
    const row = free < 0 ? ends.length : free;
    ends[row] = run.left + run.width;
    return { ...run, row };
  });
}

function bar(run) {
  const cost = run.cost_usd == null ? "" : `, ${dollars(run.cost_usd)}`;
  const label = `${run.title}: ${sentence(run.outcome ?? "running")}, ${duration(run.seconds)}${cost}`;
  const style = {
    "grid-row": run.row + 1,
    "margin-left": `${run.left * 100}%`,
    width: `${run.width * 100}%`,
  };
  const href = addressWith({ card: run.task_id, tab: "runs" });
  const words = run.width > 0.05 && h("span", null, run.title);
  return h("a.bar", { class: kindOf(run), href, style, title: label, "aria-label": label }, words);
}

function tick(moment, span) {
  const detail = span > 86400 ? { weekday: "short" } : span < 600 && { second: "2-digit" };
  const settings = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...detail };
  return h("span", null, new Date(moment * 1000).toLocaleString([], settings));
}
