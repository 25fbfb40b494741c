// The forms that make and change cards.

import { perform } from "./acts.js";
import { checkbox, field, form, laneField, side } from "./dialogs.js";

const cardFields = (card) => [
  field("Title", "title", { value: card.title, required: true }),
  field("Description, in Markdown", "body", {
    tag: "textarea",
    rows: 7,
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

/** Sending the form twice, after a lost reply, makes one card. */
export const oneTimeKey = () => `web-${crypto.getRandomValues(new Uint32Array(3)).join("-")}`;

export function createCard(summary) {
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
    side(laneField(summary), priorityField(0), parents),
    side(
      checkbox("Hold its work for my approval", "require_approval"),
      checkbox("Start in triage", "triage"),
    ),
  ];
  form({ title: "New card", fields, verb: "Create card", submit });
}

/** Only what was changed is sent, so that another's edit to another field stands. */
export function editCard(card) {
  const submit = (_, changes) => {
    if ("priority" in changes) changes.priority = Number(changes.priority);
    const isChanged = Object.keys(changes).length > 0;
    return isChanged && perform("edit", { task_id: card.id, ...changes }, "Saved.");
  };
  form({
    title: "Edit card",
    fields: [cardFields(card), priorityField(card.priority)],
    verb: "Save",
    submit,
  });
}

export function reassignCard(card, summary) {
  const reclaim = card.status === "running";
  form({
    title: `Reassign: ${card.title}`,
    intro: reclaim && "Its worker is stopped first.",
    fields: [laneField(summary, card.assignee)],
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
