// Jobs, each of which makes a card when its time comes.

import { attempt, perform } from "../acts.js";
import { field, form, laneField, side } from "../dialogs.js";
import { h } from "../dom.js";
import { oneTimeKey } from "../forms.js";
import { sentence, statusName } from "../format.js";
import { icon } from "../icons.js";
import { action, chip, nothing, time } from "../parts.js";
import { cardAddress } from "../route.js";

export const title = "Schedules";
export const load = (_, ask) => ask("jobs");
export const tools = ({ summary }) => action("New schedule", () => createJob(summary));

export function draw({ data: { jobs } }) {
  const advice = h("p", null, "A schedule makes a card each time it fires: a nightly audit, say.");
  if (!jobs.length) return nothing("schedules", "Nothing is scheduled", advice);
  return h("div.page", { key: title, tabindex: 0 }, h("div.box", null, jobs.map(row)));
}

function row(job) {
  const call = (name, done) => () => attempt("cronjob", { action: name, job_id: job.job_id }, done);
  const last = job.last_status && `Last card: ${statusName(job.last_status).toLowerCase()}`;
  const remark = job.reason ?? job.paused_reason;
  return h(
    "div.row",
    { key: job.job_id },
    icon(job.state === "scheduled" ? "scheduled" : "ready"),
    h(
      "div.what",
      null,
      h("h2", null, job.name),
      job.prompt_preview !== job.name && h("p.reason", null, job.prompt_preview),
      remark && h("p.remark", null, remark),
      h(
        "div.chips",
        null,
        job.next_run_at
          ? chip("Next ", time(Date.parse(job.next_run_at) / 1000))
          : h("span.badge.urgent", null, sentence(job.state)),
        chip(h("code", null, job.schedule)),
        job.tz && chip(job.tz),
        job.repeat !== "forever" && chip(job.repeat),
        job.assignee && chip(job.assignee),
        last && h("a.chip", { href: cardAddress(job.last_card_id) }, last),
      ),
    ),
    h(
      "div.buttons",
      null,
      action("Run now", call("run", "It made a card.")),
      job.state === "scheduled" && action("Pause", call("pause", "Paused.")),
      job.state === "paused" && action("Resume", call("resume", "Resumed.")),
      action("Remove", () => removeJob(job), { kind: "quiet" }),
    ),
  );
}

function createJob(summary) {
  const fixed = {
    action: "create",
    idempotency_key: oneTimeKey(),
    tz: Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
  const fields = [
    field("Name", "name"),
    field("What each card asks for", "prompt", { tag: "textarea", rows: 4, required: true }),
    side(
      field("When", "schedule", { required: true, placeholder: "every 6h, or 0 2 * * *" }),
      laneField(summary),
    ),
  ];
  const submit = (values) => perform("cronjob", { ...fixed, ...values }, "Scheduled.");
  form({ title: "New schedule", fields, verb: "Create schedule", submit });
}

function removeJob({ name, job_id }) {
  const submit = () => perform("cronjob", { action: "remove", job_id }, "Removed.");
  form({
    title: `Remove: ${name}`,
    intro: "The cards that it made stay.",
    verb: "Remove",
    kind: "danger",
    submit,
  });
}
