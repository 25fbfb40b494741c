// Where a person writes on a card, and gives the decision that it waits for.

import { attempt, toast } from "../acts.js";
import { h } from "../dom.js";
import { shortCommit } from "../format.js";
import { reassignCard } from "../forms.js";
import { icon } from "../icons.js";
import { button } from "../parts.js";
import { redraw } from "../route.js";

const PROMPTS = {
  approval: "To reject it, say what should change…",
  review: "Feedback for the worker…",
  answer: "Your answer, which its next run will read…",
  stopped: "Anything its next run should know…",
};

let isSending = false;

export function composer({ dossier, diff }, summary) {
  const { id, need } = dossier.tile;
  const draft = `kanproof-draft-${id}`; // kept, so that neither leaving nor reloading loses it
  const box = () => document.querySelector(".composer textarea");

  const send =
    (operation, argumentsFor, done, { needsText } = {}) =>
    async () => {
      const typed = box().value;
      const args = argumentsFor(typed.trim() || null);
      if (needsText && !typed.trim()) {
        box().focus();
        return toast(needsText, { failed: true });
      }
      setSending(true);
      const reply = await attempt(operation, { task_id: id, ...args }, done);
      if (reply && Object.values(args).includes(typed.trim())) {
        sessionStorage.removeItem(draft);
        if (box()?.value === typed) box().value = "";
      }
      return setSending(false);
    };

  const comment = send("comment", (body) => ({ body }), null, {
    needsText: "Write something first.",
  });
  const settings = {
    rows: 2,
    value: sessionStorage.getItem(draft) ?? "",
    placeholder: PROMPTS[need] ?? "Leave a comment…",
    "aria-label": "Your comment or answer",
    oninput: ({ target }) => sessionStorage.setItem(draft, target.value),
    onkeydown: ({ key, metaKey, ctrlKey }) => {
      if (key === "Enter" && (metaKey || ctrlKey) && !isSending) comment();
    },
  };
  const choices = [
    ["Comment", comment, { kind: need && "quiet" }],
    ...decisions(dossier, diff, send, summary),
  ];
  const buttons = choices.map(([label, act, more], n) =>
    button(label, act, {
      key: `${n && need} ${n}`,
      ...more,
      disabled: isSending || more?.disabled,
    }),
  );
  return h("div.composer", null, h("textarea", settings), h("div.buttons", null, buttons));
}

function setSending(sending) {
  isSending = sending;
  redraw();
}

/** An approval names the commit whose diff is on show, and the server refuses any other. */
function decisions({ task, tile, work, commands }, diff, send, summary) {
  const commit = diff?.commit ?? null;
  const accept = [icon("check"), "Approve", commit && h("code", null, shortCommit(commit))];
  const reject = ["Reject ", h("span", null, "with feedback")];
  const ifSeen = { kind: "primary", disabled: commit !== (work?.commit ?? null) };
  const primary = { kind: "primary" };
  const why = { needsText: "Say what should change, so that the worker can mend it." };
  const answer = { needsText: "Write an answer first. To unblock it without one, use Move." };
  const verdict = (approve) => (feedback) => ({ approve, feedback, commit });
  const unblock = (done, options) => send("unblock", (reason) => ({ reason }), done, options);
  switch (tile.need) {
    case "approval":
      return [
        [reject, unblock("Sent back.", why)],
        [accept, send("approve", () => ({ commit }), "Approved."), ifSeen],
      ];
    case "review":
      return [
        [reject, send("review", verdict(false), "Sent back.", why)],
        [accept, send("review", verdict(true), "Approved."), ifSeen],
      ];
    case "answer":
      return [["Answer and unblock", unblock("Unblocked.", answer), primary]];
    case "stopped":
      return [["Unblock and try again", unblock("Unblocked."), primary]];
    case "waking":
      return [["Wake it", unblock("Back in line."), primary]];
    case "triage":
      return [["Queue it", send("promote", (reason) => ({ reason }), "Queued."), primary]];
    default:
      return commands.flatMap((command) => remedy(command, task, summary));
  }
}

/** A button for each suggested command that the page can carry out. */
function remedy(command, task, summary) {
  const [verb, first, second] = command.split(" ");
  if (verb === "assign" && summary.lanes.length) {
    return [["Choose a lane", () => reassignCard(task, summary), { kind: "primary" }]];
  }
  if (verb === "reopen") {
    const link = { parent_id: first, child_id: task.id };
    return [
      [`Go on without ${first}`, () => attempt("unlink", link, "Unlinked.")],
      [`Reopen ${first}`, () => attempt("reopen", { task_id: first }, "Reopened.")],
    ];
  }
  if (verb === "lanes") {
    return [[`Resume ${second}`, () => attempt("resume_lane", { lane: second }, "Resumed.")]];
  }
  return [];
}
