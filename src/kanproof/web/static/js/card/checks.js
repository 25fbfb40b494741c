// The evidence on a card: how each check went, and the receipt.

import { h } from "../dom.js";
import { duration, shortCommit } from "../format.js";
import { icon } from "../icons.js";
import { button, command, output, reasonText, section } from "../parts.js";
import { save, wholeLog } from "./files.js";

const RESULTS = {
  pass: ["done", "Passed"],
  fail: ["cancelled", "Failed"],
  could_not_run: ["triage", "Could not run"],
};

export const hasFailed = (work) =>
  Boolean(work?.sent_back) || work?.checks.some(({ result }) => result !== "pass");

export function checks({ dossier: { task, work, receipt, red_base } }) {
  const [results, sentBack] = [work?.checks ?? [], work?.sent_back];
  const isExplained = results.some(({ result }) => result !== "pass");
  const byCommit = [...Map.groupBy(results, ({ commit }) => commit)].reverse();
  const explain = (result, n) => {
    const query = { task_id: task.id, check: result.log };
    return check(result, n, work.cut_logs.includes(result.log) && wholeLog("its output", query));
  };
  return [
    receipt && receiptBox(task, receipt),
    red_base &&
      section(
        "How the checks ended on the base, before any work",
        output(red_base, "Output on the base"),
      ),
    sentBack &&
      !isExplained &&
      section(
        "Why it was sent back",
        h("p", null, reasonText(sentBack.reason)),
        sentBack.output && output(sentBack.output, "Output"),
      ),
    byCommit.map(([commit, own]) =>
      section(
        commit ? `On the merge ${shortCommit(commit)}` : "In its workspace",
        own.map(explain),
      ),
    ),
    !results.length &&
      !sentBack &&
      !red_base &&
      h("p.empty", null, "No check has run on its latest work."),
  ];
}

function check(
  { check: { name, command: line }, result, timed_out, seconds, output: text },
  n,
  rest,
) {
  const [mark, verdict] = RESULTS[result];
  return h(
    "details.file.check",
    { key: `${n} ${name} ${result}`, class: result, open: result !== "pass" },
    h(
      "summary",
      null,
      icon("chevron"),
      h("b", null, name),
      h("code.muted", null, line),
      h("span.verdict", null, icon(mark), timed_out ? "Timed out" : verdict),
      h("span.muted", null, duration(seconds)),
    ),
    rest,
    output(text || "It printed nothing.", `Output of ${name}`),
  );
}

function receiptBox(task, { envelope, in_git_notes }) {
  const kept = in_git_notes
    ? "It is in the repository's git notes"
    : "It is not in git's notes yet";
  return h(
    "div.callout.receipt",
    null,
    h("b", null, icon("verified"), "Signed receipt"),
    h(
      "p",
      null,
      `For ${shortCommit(task.landed_commit)} on ${task.base}. ${kept}. To check it again:`,
    ),
    h(
      "div.chips",
      null,
      command("kanproof audit --rerun"),
      button("Download", () => save(`${task.id}.receipt.json`, envelope)),
    ),
  );
}
