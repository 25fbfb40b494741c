// The forms that make and change cards.

import { perform } from "./acts.js";
import { checkbox, field, form, laneChoices, side } from "./dialogs.js";

const cardFields = (card) => [
  field("Title", "title", { value: card.title, required: true }),
  field("Description, in Markdown", "body", {
    tag: "textarea",
    rows: 7,
    value: card.body ?? "",
    placeholder: "What to do, and how to tell that it is done",
  }),
  field("Check", "check", {
    class: "mono",
    value: card.check ?? "",
    placeholder: "A command that must pass",
  }),
];

const priorityField = (value) => field("Priority", "priority", { type: "number", value });
const laneField = (lanes, value = "") =>
  field("Lane", "assignee", { tag: "select", value, choices: laneChoices(lanes, "Default") });

/** Sending the form twice, after a lost reply, makes one card. */
export const oneTimeKey = () => `web-${crypto.getRandomValues(new Uint32Array(3)).join("-")}`;

export function createCard(lanes) {
  const idempotency_key = oneTimeKey();
  const submit = (values) => {
    const draft = {
      title: values.title,
      body: values.body,
      check: values.check.trim() || null,
      assignee: values.assignee || null,
      priority: Number(values.priority),
      parents: values.parents.split(/[\s,]+/).filter(Boolean),
      require_approval: "require_approval" in values,
      triage: "triage" in values,
    };
    return perform("create", { ...draft, idempotency_key }, "Card created.");
  };
  const parents = field("Waits for", "parents", { placeholder: "Card ids" });
  const fields = [
    cardFields({}),
    side(laneField(lanes), priorityField(0), parents),
    side(
      checkbox("Hold its work for my approval", "require_approval"),
      checkbox("Start in triage", "triage"),
    ),
  ];
  form({ title: "New card", fields, verb: "Create card", submit });
}

/** Only what was changed is sent, so that another's edit to another field stands. */
export function editCard(card) {
  const submit = (values) => {
    const typed = { ...values, priority: Number(values.priority) };
    const before = (name) => String(card[name] ?? "").replaceAll("\r\n", "\n");
    const changes = Object.entries(typed).filter(([name, value]) => String(value) !== before(name));
    return (
      changes.length &&
      perform("edit", { task_id: card.id, ...Object.fromEntries(changes) }, "Saved.")
    );
  };
  form({
    title: "Edit card",
    fields: [cardFields(card), priorityField(card.priority)],
    verb: "Save",
    submit,
  });
}

export function reassignCard(card, lanes) {
  const reclaim = card.status === "running";
  form({
    title: `Reassign: ${card.title}`,
    intro: reclaim && "Its worker is stopped first.",
    fields: [laneField(lanes, lanes.includes(card.assignee) ? card.assignee : "")],
    verb: "Reassign",
    submit: ({ assignee }) =>
      perform("reassign", { task_id: card.id, assignee, reclaim }, "Reassigned."),
  });
}

export function linkCard(card) {
  const choices = { parent: "This card waits for it", child: "It waits for this card" };
  const submit = ({ other, role }) => {
    const [parent_id, child_id] = role === "parent" ? [other, card.id] : [card.id, other];
    return perform("link", { parent_id, child_id }, "Linked.");
  };
  const fields = side(
    field("The other card's id or key", "other", { required: true }),
    field("Order", "role", { tag: "select", choices }),
  );
  form({ title: `Link: ${card.title}`, fields, verb: "Link", submit });
}
