// Jobs, each of which makes a card when its time comes.

import { attempt } from "../acts.js";
import { ZONE, get } from "../api.js";
import { field, form, laneField, side } from "../dialogs.js";
import { h } from "../dom.js";
import { sentence, statusName } from "../format.js";
import { icon } from "../icons.js";
import { action, chip, nothing, time } from "../parts.js";
import { cardAddress } from "../route.js";

export const title = "Schedules";
export const load = (_, ask) => ask("jobs");
export const tools = ({ summary }) => action("New schedule", () => createJob(summary));

export function draw({ data: { jobs, version }, summary }) {
  const advice = h("p", null, "A schedule makes a card each time it fires: a nightly audit, say.");
  if (!jobs.length) return nothing("schedules", "Nothing is scheduled", advice);
  return h(
    "div.page",
    { key: title, tabindex: 0 },
    h(
      "div.box",
      null,
      jobs.map((job) => row(job, () => editJob(job, version, summary))),
    ),
  );
}

function row(job, edit) {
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
      prompt(job),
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
      action("Edit", edit, { kind: "quiet" }),
      action("Remove", () => removeJob(job), { kind: "quiet" }),
    ),
  );
}

function prompt({ name, prompt: whole, prompt_preview }) {
  if (whole === prompt_preview) return whole !== name && h("p.reason", null, whole);
  return h("details.reason", null, h("summary", null, prompt_preview), h("p.typed", null, whole));
}

const jobFields = ({ name = "", prompt = "", schedule = "", tz = ZONE, assignee }, summary) => [
  field("Name", "name", { value: name }),
  field("What each card asks for", "prompt", {
    tag: "textarea",
    rows: 4,
    required: true,
    value: prompt,
  }),
  side(
    field("When", "schedule", {
      required: true,
      placeholder: "every 6h, or 0 2 * * *",
      value: schedule,
    }),
    field("Time zone", "tz", { required: true, list: "zones", value: tz }),
    laneField(summary, assignee),
  ),
  h(
    "datalist",
    { id: "zones" },
    Intl.supportedValuesOf("timeZone").map((zone) => h("option", null, zone)),
  ),
];

function createJob(summary) {
  form({
    title: "New schedule",
    draft: "new schedule",
    fields: jobFields({}, summary),
    verb: "Create schedule",
    request: (_, values) => ["cronjob", { action: "create", ...values }, "Scheduled."],
  });
}

function editJob(job, version, summary) {
  const { job_id } = job;
  const latest = async () => {
    const { jobs, version } = await get("jobs");
    return { values: jobs.find((each) => each.job_id === job_id), version };
  };
  form({
    title: "Edit schedule",
    draft: `edit ${job_id}`,
    fields: jobFields(job, summary),
    verb: "Save",
    version,
    latest,
    request: (changes) => ["cronjob", { action: "update", job_id, ...changes }, "Saved."],
  });
}

function removeJob({ name, job_id }) {
  form({
    title: `Remove: ${name}`,
    intro: "The cards that it made stay.",
    verb: "Remove",
    kind: "danger",
    request: () => ["cronjob", { action: "remove", job_id }, "Removed."],
  });
}
