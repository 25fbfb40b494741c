// A card's description, facts, relatives, files and thread.

import { attempt, tell } from "../acts.js";
import { get, session } from "../api.js";
import { h } from "../dom.js";
import { bytes, dollars, sentence } from "../format.js";
import { icon } from "../icons.js";
import * as parts from "../parts.js";
import { addressOf } from "../route.js";
import { save } from "./files.js";

export function overview({ dossier }, summary) {
  const { task, body, hand_off, proof_lines, attachments, left_out } = dossier;
  const thread = [...dossier.thread, ...reviews(dossier)].sort(
    (a, b) => a.created_at - b.created_at,
  );
  const proof = proof_lines.map((line) => h("p", null, line));
  const story = [
    body ? parts.prose(body) : h("p.muted", null, "No description."),
    proof.length > 0 && parts.section("Proof", proof, parts.leftOut(left_out.proof_lines, "name")),
    hand_off && parts.section("What the agent says it did", parts.prose(hand_off)),
    task.fidelity && parts.section("Fidelity", fidelity(task.fidelity)),
    attachments.length > 0 && parts.section("Files", h("div.chips", null, attachments.map(file))),
    thread.length > 0 &&
      parts.section(
        "Thread",
        parts.leftOut(left_out.thread, "earlier comment"),
        thread.map(comment),
      ),
  ];
  return h(
    "div.overview",
    null,
    h("div.story", null, story),
    h("div.about", null, facts(task, summary), relatives(dossier)),
  );
}

/** A review's feedback is in the event log, and reads as part of the thread. */
const reviews = ({ events }) =>
  events
    .filter(({ kind, payload }) => kind.startsWith("qc_") && payload?.feedback)
    .map(({ id, kind, actor, created_at, payload }) => ({
      id: `review ${id}`,
      author: `${actor} ${kind === "qc_approved" ? "approved" : "rejected"} it`,
      created_at,
      typed: payload.feedback,
    }));

function facts(task, { default_lane }) {
  const budget = task.budget_usd ? ` of ${dollars(task.budget_usd)}` : "";
  const rows = {
    Lane: task.assignee ?? default_lane ?? "None yet",
    Model: task.model_override,
    Priority: String(task.priority),
    Cost: (task.cost_usd != null || budget) && dollars(task.cost_usd ?? 0) + budget,
    Landed: task.landed_commit && [
      parts.commitChip(task.landed_commit),
      ` on ${task.base}${task.reverted ? ", since reverted" : ""}`,
    ],
    "QC score": task.qc_score != null && `${task.qc_score}, needs ${task.qc_threshold}`,
    Check: task.check && h("code", null, task.check),
    Examiner: task.examiner,
    Tenant: task.tenant,
    Created: [parts.time(task.created_at), task.created_by && ` by ${task.created_by}`],
  };
  const given = Object.entries(rows).filter(([, value]) => value);
  return h(
    "dl.facts",
    null,
    given.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

function relatives({ task, parents, children, left_out }) {
  const relative = (card, parent_id, child_id) => {
    const unlink = () => attempt("unlink", { parent_id, child_id }, "Unlinked.");
    const cut = session.canWrite && parts.iconButton("close", `Unlink ${card.title}`, unlink);
    return h("div.relative", { key: card.id }, parts.cardLink(card), cut);
  };
  const href = addressOf({ view: "graph", around: task.id });
  return [
    parents.length > 0 &&
      parts.section(
        "Waits for",
        parents.map((card) => relative(card, card.id, task.id)),
      ),
    children.length > 0 &&
      parts.section(
        "Comes before",
        children.map((card) => relative(card, task.id, card.id)),
      ),
    parts.leftOut(left_out.parents + left_out.children, "linked card"),
    parents.length + children.length > 0 &&
      h("a.button", { href }, icon("graph"), "Show in the graph"),
  ];
}

const fidelity = ({ rating, reasons, lane }) => [
  h(
    "p",
    null,
    h("b", null, sentence(rating)),
    h("span.muted", null, ` · the advice of lane ${lane}`),
  ),
  h("p.typed", null, reasons),
];

function file({ id, filename, size }) {
  const download = async () => {
    const { content_base64 } = await get("download", { attachment_id: id });
    save(
      filename,
      Uint8Array.from(atob(content_base64), (byte) => byte.charCodeAt(0)),
    );
  };
  const label = [icon("file"), h("span", null, filename), h("span.muted", null, bytes(size))];
  return parts.button(label, () => download().catch(tell), { key: id });
}

const comment = ({ id, author, created_at, text, typed }) =>
  h(
    "article.comment",
    { key: id },
    h("p.line", null, h("b", null, author), parts.time(created_at)),
    typed ? h("p.typed", null, typed) : parts.prose(text),
  );
