// The diff of a card's hand-in.

import { h, visible } from "../dom.js";
import { countOf, number, sentence, shortCommit } from "../format.js";
import { icon } from "../icons.js";
import { button, chip, commitChip, output, section } from "../parts.js";
import { reload } from "../route.js";

const LINES_UNFOLDED = 1500; // files past this many start folded, and are drawn when opened
const LINES_AT_ONCE = 3000;
const KINDS = { tests: "Tests", ci: "CI" };

let seen = {};

export function forgetDiff() {
  seen = {};
}

/** While a decision is open the diff on show stays, so that none is swapped in under a click. */
export async function loadDiff({ task, tile, work }, ask, { isWanted }) {
  const isDeciding = ["approval", "review"].includes(tile.need);
  const wasDeciding = seen.isDeciding;
  seen.isDeciding = isDeciding;
  if (!work?.commit || !(isWanted || isDeciding)) return undefined;
  const version = `${work.commit} ${work.held?.reason} ${tile.proof_in_brief}`;
  const isSameCard = seen.task_id === task.id;
  const isOvertaken = isDeciding && wasDeciding && seen.commit !== work.commit;
  if (isSameCard && (seen.version === version || isOvertaken)) return seen;
  try {
    seen = { ...(await ask("patches", { task_id: task.id })), version, isDeciding };
    return seen;
  } catch (refusal) {
    if (refusal.code === "offline") throw refusal;
    return { problem: refusal.message };
  }
}

export function changes({ dossier: { work }, diff }) {
  if (!diff?.files) return h("p.empty", null, diff?.problem ?? "It has handed in no code.");
  const total = (name) => diff.files.reduce((sum, file) => sum + file[name], 0);
  const totals = tally({ added: total("added"), removed: total("removed") });
  return [
    h("p.line", null, commitChip(diff.commit), countOf(diff.files.length, "file"), totals),
    h("div.files", { key: diff.version, once: () => files(diff.files) }),
    work.held?.detail && section("What the checks found", output(work.held.detail, "Findings")),
  ];
}

export function newerHandIn(commit) {
  const look = () => {
    forgetDiff();
    reload();
  };
  const text = h(
    "p",
    null,
    "It has handed in again since you opened this diff. Look before you approve.",
  );
  return h(
    "div.callout.urgent",
    { role: "alert" },
    text,
    button(`Show ${shortCommit(commit)}`, look),
  );
}

const tally = ({ added, removed }) =>
  h(
    "span.tally",
    null,
    h("span.plus", null, `+${number(added)}`),
    h("span.minus", null, `−${number(removed)}`),
  );

function files(patches) {
  let size = 0;
  return patches.map((patch) =>
    file(patch, (size += patch.added + patch.removed + 20) <= LINES_UNFOLDED),
  );
}

function file(patch, open) {
  const body = h("div.code", {
    tabindex: 0,
    role: "group",
    "aria-label": `Changes to ${patch.path}`,
  });
  const fill = () => body.hasChildNodes() || body.append(hunks(patch));
  if (open) fill();
  const mark =
    patch.kind === "protected"
      ? h("span.badge.urgent", null, icon("lock"), "Protected")
      : KINDS[patch.kind] && chip(KINDS[patch.kind]);
  const untested = patch.untested.length > 0 && h("span.badge.urgent", null, "Untested lines");
  return h(
    "details.file",
    { open, ontoggle: fill, class: patch.kind },
    h("summary", null, icon("chevron"), h("code", null, patch.path), mark, untested, tally(patch)),
    patch.findings.map((finding) => h("p.remark", null, sentence(finding[0]) + finding.slice(1))),
    body,
  );
}

function hunks({ header, hunks: text, untested }) {
  const tooLong = "The diff is too long to reach this file. Read it with git.";
  const notes = (text === null ? [tooLong] : header).map((note) =>
    h("div.hunk", null, visible(note)),
  );
  return h("div", null, notes, batch(text ? numbered(text.split("\n"), new Set(untested)) : []));
}

function numbered(lines, untested) {
  let [before, after] = [0, 0];
  return lines.map((line) => {
    const starts = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (starts) [before, after] = [Number(starts[1]), Number(starts[2])];
    const [sign, text] = [line[0], line.slice(1)];
    if (!"+- ".includes(sign)) return { note: line };
    const isUntested = sign !== "-" && untested.has(after);
    return {
      sign,
      text,
      isUntested,
      before: sign !== "+" && before++,
      after: sign !== "-" && after++,
    };
  });
}

function batch(lines) {
  const rest = lines.slice(LINES_AT_ONCE);
  const showRest = ({ currentTarget }) => currentTarget.replaceWith(batch(rest));
  const more = rest.length > 0 && button(`Show more of ${countOf(rest.length, "line")}`, showRest);
  return h("div", null, lines.slice(0, LINES_AT_ONCE).map(row), more);
}

function row({ note, sign, text, isUntested, before, after }) {
  if (!sign) return h("div.hunk", null, visible(note));
  return h(
    "div.code-line",
    { class: [{ "+": "added", "-": "removed" }[sign], isUntested && "untested"] },
    [before, after, sign].map((margin) => h("i", null, margin)),
    h("span", null, isUntested && h("em", null, "untested"), visible(text)),
  );
}
