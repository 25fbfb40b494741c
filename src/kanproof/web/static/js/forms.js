// The forms that make and change cards.

import { get } from "./api.js";
import { checkbox, field, form, laneChoices, laneField, side } from "./dialogs.js";
import { h } from "./dom.js";
import { statusName } from "./format.js";
import { picked, picker } from "./picker.js";

const OLD_TEXT = "Its worker has the old text. Only a later run reads this; Move can restart it.";

const textFields = (card) => [
  field("Title", "title", { value: card.title, required: true }),
  field("Description, in Markdown", "body", {
    tag: "textarea",
    rows: 6,
    value: card.body ?? "",
    placeholder: "What to do, and how to tell that it is done",
  }),
  field("Check", "check", {
    tag: card.check?.includes("\n") ? "textarea" : "input", // an input would join its lines
    class: "mono",
    value: card.check ?? "",
    placeholder: "A command that must pass",
  }),
];

const priorityField = (value) => field("Priority", "priority", { type: "number", value });

const gates = (card) =>
  side(
    checkbox("Hold its work for my approval", "require_approval", card.require_approval),
    checkbox("Hold code that no test notices", "require_proof", card.require_proof),
  );

function moreOptions(card, { lanes }) {
  const text = (label, name, value, settings) =>
    field(label, name, { value: value ?? "", ...settings });
  const lane = (label, name, others) => {
    const own = card[name] && { [card[name]]: card[name] }; // it may have left the config
    return text(label, name, card[name], {
      tag: "select",
      choices: { ...laneChoices(lanes), ...own, ...others },
    });
  };
  const lines = { tag: "textarea", rows: 2, class: "mono" };
  return h(
    "details.more",
    null,
    h("summary", null, "More options"),
    side(
      lane("Examiner, to write its tests first", "examiner", { "": "As configured", none: "None" }),
      lane("Reviewer", "reviewer", { "": "None" }),
    ),
    side(
      text("Base branch", "base", card.base),
      text("Model", "model", card.model_override),
      text("Budget, in dollars", "budget_usd", card.budget_usd, { type: "number", step: "any" }),
      text("Time limit", "max_runtime", card.max_runtime_seconds, { placeholder: "30m" }),
    ),
    side(
      text("Workspace", "workspace", "", { placeholder: card.workspace_kind ?? "As configured" }),
      text("Its own branch", "branch", card.branch_name),
      text("Tenant", "tenant", card.tenant),
    ),
    side(
      text("Retries", "max_retries", card.max_retries, { type: "number" }),
      text("Score to pass review", "qc_threshold", card.qc_threshold, {
        type: "number",
        step: "any",
      }),
    ),
    text("Hidden check, which no worker sees", "hidden_check", "", {
      class: "mono",
      placeholder: card.has_hidden_check && "It has one; this replaces it",
    }),
    text("Skills, one to a line", "skills", card.skills?.join("\n"), lines),
    text(
      "Protected files that it may edit, a glob to a line",
      "may_edit",
      card.may_edit?.join("\n"),
      lines,
    ),
    side(
      checkbox("Have its work reviewed", "require_qc", card.require_qc),
      checkbox("Keep going until its goal is met", "goal", card.goal_mode),
    ),
  );
}

const linesOf = (text) => text.match(/\S(.*\S)?/g) ?? [];

const numberOrBlank = (text) => text && Number(text); // a blank clears it, and is not 0

const READERS = {
  priority: Number,
  budget_usd: numberOrBlank,
  max_retries: numberOrBlank,
  qc_threshold: numberOrBlank,
  parents: picked,
  may_edit: linesOf,
  skills: linesOf,
};

/** Only what was changed is sent, so that defaults, and others' edits to other fields, stand. */
const argumentsOf = (changes) =>
  Object.fromEntries(
    Object.entries(changes).map(([name, value]) => [name, READERS[name]?.(value) ?? value]),
  );

export function createCard(summary) {
  const fields = [
    textFields({}),
    side(laneField(summary), priorityField(0)),
    picker("Waits for", "parents"),
    gates({}),
    checkbox("Start in triage", "triage"),
    moreOptions({}, summary),
  ];
  form({
    title: "New card",
    draft: "new card",
    fields,
    verb: "Create card",
    request: (changes) => ["create", argumentsOf(changes), "Card created."],
  });
}

export function editCard({ task, version }, summary) {
  const latest = async () => {
    const { task: now, version } = await get("dossier", { task_id: task.id });
    const { model_override: model, max_runtime_seconds: max_runtime } = now;
    const { branch_name: branch, goal_mode: goal } = now;
    return { values: { ...now, model, max_runtime, branch, goal }, version };
  };
  form({
    title: "Edit card",
    draft: `edit ${task.id}`,
    intro: task.status === "running" && OLD_TEXT,
    fields: [
      textFields(task),
      priorityField(task.priority),
      gates(task),
      moreOptions(task, summary),
    ],
    verb: "Save",
    version,
    latest,
    request: (changes) => ["edit", { task_id: task.id, ...argumentsOf(changes) }, "Saved."],
  });
}

export function reassignCard({ task, version }, summary) {
  const reclaim = task.status === "running";
  form({
    title: `Reassign: ${task.title}`,
    intro: reclaim && "Its worker is stopped first.",
    fields: [laneField(summary, task.assignee)],
    verb: "Reassign",
    version,
    request: (_, { assignee }) => [
      "reassign",
      { task_id: task.id, assignee, reclaim },
      "Reassigned.",
    ],
  });
}

export async function undoCard(card) {
  const later = await get("built_on_by", { task_id: card.id });
  const name = ({ id, title, status }) => h("li", null, `${title} (${id}, ${statusName(status)})`);
  const warning = [h("b", null, "These later cards build on it"), h("ul", null, later.map(name))];
  const done = ({ task_id }) => `${task_id} will take its change off the base.`;
  form({
    title: `Undo: ${card.title}`,
    draft: `undo ${card.id}`,
    intro: `The reverse of its change lands on ${card.base} as a new card, through the same checks.`,
    fields: [
      later.length > 0 && h("div.callout.urgent", null, warning),
      field("Why", "reason", { tag: "textarea", rows: 3 }),
    ],
    verb: "Undo its change",
    kind: "danger",
    request: (_, { reason }) => ["undo", { task_id: card.id, reason: reason.trim() || null }, done],
  });
}

export function linkCard(card) {
  const choices = { parent: "This card waits for it", child: "It waits for this card" };
  const request = (_, { other, role }) => {
    const [id, ...others] = picked(other);
    if (!id || others.length) throw new Error("Choose one card.");
    const [parent_id, child_id] = role === "parent" ? [id, card.id] : [card.id, id];
    return ["link", { parent_id, child_id }, "Linked."];
  };
  const fields = [
    picker("The other card", "other", { except: card.id }),
    field("Order", "role", { tag: "select", choices }),
  ];
  form({ title: `Link: ${card.title}`, fields, verb: "Link", request });
}
