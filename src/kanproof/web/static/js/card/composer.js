// Where a person writes on a card, and gives the decision that it waits for.

import { attempt, toast } from "../acts.js";
import { h } from "../dom.js";
import { draftOf, dropDraft, keepDraft } from "../drafts.js";
import { shortCommit } from "../format.js";
import { reassignCard } from "../forms.js";
import { icon } from "../icons.js";
import { button, reasonText } from "../parts.js";
import { redraw } from "../route.js";
import { newerHandIn } from "./changes.js";

const PROMPTS = {
  approval: "A note with your approval, or what should change…",
  review: "Feedback for the worker…",
  answer: "Your answer, which its next run will read…",
  stopped: "Anything its next run should know…",
};

const sending = new Set(); // the cards that have a request on its way
const control = (name) => document.querySelector(`.composer [name=${name}]`);

export function composer({ dossier, diff }, summary) {
  const { task, tile, work, version, events } = dossier;
  const { id, need } = tile;
  const draft = `note ${id}`;
  const kept = draftOf(draft);
  const context = { version, about: need ? tile.reason : null }; // what the text is a reply to
  const isOvertaken =
    Boolean(need && kept) &&
    events.some((event) => event.id > kept.version && event.payload?.to_status);

  const oninput = () => {
    const [text, score] = [control("text").value, control("score")?.value ?? ""];
    if (text || score) keepDraft(draft, { ...(draftOf(draft) ? {} : context), text, score });
    else dropDraft(draft);
    if (isOvertaken) redraw();
  };
  const send =
    (operation, argumentsFor, done, { needsText } = {}) =>
    async () => {
      const [box, score] = [control("text"), control("score")];
      const typed = box.value;
      if (sending.has(id) || score?.reportValidity() === false) return;
      if (needsText && !typed.trim()) {
        box.focus();
        toast(needsText, { failed: true });
        return;
      }
      const args = argumentsFor(typed.trim() || null, score?.value ? Number(score.value) : null);
      sending.add(id);
      redraw();
      if (await attempt(operation, { task_id: id, ...args, if_version: version }, done, draft)) {
        if (draftOf(draft)?.text === typed) dropDraft(draft);
        if (control("text")?.dataset.of === id && control("text").value === typed)
          control("text").value = "";
      }
      sending.delete(id);
      redraw();
    };

  const comment = send("comment", (body) => ({ body }), null, {
    needsText: "Write something first.",
  });
  const choices = decisions(dossier, diff, send, summary);
  const onkeydown = ({ key, metaKey, ctrlKey, repeat }) => {
    if (key !== "Enter" || !(metaKey || ctrlKey) || repeat) return;
    if (!["answer", "stopped"].includes(need)) comment();
    else if (!isOvertaken) choices[0][1]();
  };
  const settings = {
    name: "text",
    rows: 2,
    value: kept?.text ?? "",
    placeholder: PROMPTS[need] ?? "Leave a comment…",
    "aria-label": "Your comment or answer",
    "data-of": id,
    onkeydown,
  };
  const buttons = [["Comment", comment, { kind: need && "quiet" }], ...choices].map(
    ([label, act, more], n) =>
      button(label, act, {
        key: `${n && need} ${n}`,
        ...more,
        disabled: sending.has(id) || more?.disabled || (n > 0 && isOvertaken),
      }),
  );
  const isDeciding = ["approval", "review"].includes(need) && work?.commit;
  const stillApplies = () => {
    keepDraft(draft, context);
    redraw();
  };
  return h(
    "div.composer",
    { oninput },
    isDeciding && diff?.commit && diff.commit !== work.commit && newerHandIn(work.commit),
    isDeciding &&
      diff?.problem &&
      h("p.problem", null, "It cannot be approved here, as its diff cannot be shown."),
    isOvertaken && overtaken(kept.about, stillApplies),
    h("textarea", settings),
    h(
      "div.buttons",
      null,
      sending.has(id) && h("span.muted", { role: "status" }, "Sending…"),
      need === "review" && scoreField(task, kept),
      buttons,
    ),
  );
}

const overtaken = (about, stillApplies) =>
  h(
    "div.callout.urgent",
    { key: "overtaken", role: "alert" },
    h("p", null, "This card has moved on since you began to write."),
    about && h("p.reason.brief", null, "It said then: ", reasonText(about)),
    button("My text still applies", stillApplies),
  );

function scoreField({ qc_threshold }, kept) {
  const range = { type: "number", min: 0, max: 1, step: "any", placeholder: "optional" };
  const input = h("input", { ...range, name: "score", value: kept?.score ?? "" });
  return h("label.score", null, `Score (${qc_threshold} passes)`, input);
}

/** An approval names the commit whose diff is on show, and the server refuses any other. */
function decisions(dossier, diff, send, summary) {
  const { task, tile, work, commands } = dossier;
  const commit = diff?.commit ?? null;
  const accept = [icon("check"), "Approve", commit && h("code", null, shortCommit(commit))];
  const reject = ["Reject ", h("span", null, "with feedback")];
  const ifSeen = { kind: "primary", disabled: commit !== (work?.commit ?? null) };
  const primary = { kind: "primary" };
  const why = { needsText: "Say what should change, so that the worker can fix it." };
  const answer = { needsText: "Write an answer first. To unblock it without one, use Move." };
  const verdict = (approve) => (feedback, score) => ({ approve, feedback, score, commit });
  const unblock = (done, options) => send("unblock", (reason) => ({ reason }), done, options);
  switch (tile.need) {
    case "approval":
      return [
        ...(task.undoes ? [] : [[reject, unblock("Sent back.", why)]]), // no agent works on an undo
        [accept, send("approve", (note) => ({ commit, note }), "Approved."), ifSeen],
      ];
    case "review":
      return [
        [reject, send("review", verdict(false), reviewed, why)],
        [accept, send("review", verdict(true), reviewed), ifSeen],
      ];
    case "answer":
      return [["Answer and unblock", unblock("Unblocked.", answer), primary]];
    case "stopped":
      if (task.undoes) {
        const again = (reason) => ({ task_id: task.undoes, reason });
        return [["Try the undo again", send("undo", again, "Queued."), primary]];
      }
      return [["Unblock and try again", unblock("Unblocked."), primary]];
    case "waking":
      return [["Wake it", unblock("Back in line."), primary]];
    case "triage":
      return [["Queue it", send("promote", (reason) => ({ reason }), "Queued."), primary]];
    default:
      return commands.flatMap((command) => remedy(command, dossier, summary));
  }
}

function reviewed({ approved, status, rework_count }) {
  if (status !== "blocked") return approved ? "Approved." : "Sent back.";
  if (approved) return "It passed review, and now waits for approval.";
  return `Blocked, as it has been rejected ${rework_count} times.`;
}

/** A button for each suggested command that the page can carry out. */
function remedy(command, dossier, summary) {
  const [verb, first, second] = command.split(" ");
  if (verb === "assign" && summary.lanes.length) {
    return [["Choose a lane", () => reassignCard(dossier, summary), { kind: "primary" }]];
  }
  if (verb === "reopen") {
    const link = { parent_id: first, child_id: dossier.task.id };
    const reopen = { task_id: first };
    if (first === dossier.task.id)
      return [["Reopen", () => attempt("reopen", reopen, "Reopened.")]];
    return [
      [`Go on without ${first}`, () => attempt("unlink", link, "Unlinked.")],
      [`Reopen ${first}`, () => attempt("reopen", reopen, "Reopened.")],
    ];
  }
  if (verb === "lanes") {
    return [[`Resume ${second}`, () => attempt("resume_lane", { lane: second }, "Resumed.")]];
  }
  return [];
}
