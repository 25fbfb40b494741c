// Small pieces that several views use.

import { session } from "./api.js";
import { h } from "./dom.js";
import { countOf, dateAndTime, relative, shortCommit, statusName } from "./format.js";
import { icon } from "./icons.js";
import { addressWith, cardAddress } from "./route.js";

export const NEEDS = {
  approval: "Needs your approval",
  review: "Needs your review",
  answer: "Needs an answer",
  stopped: "Stopped",
  planning: "Its planning stopped",
  reverted: "Its work has left the base",
  deploy: "Waits for a deploy",
  landing: "Cannot land yet",
  lane: "Cannot start yet",
  parent: "Its parent was given up or reverted",
  tests: "Tests still failing",
  waking: "Set aside",
  triage: "Needs sorting",
};

const DONE = {
  proven: "Proven",
  verified: "Verified, not proven",
  unverified: "Done, not verified",
};

/** A card's status, with done told apart by what is known of its work. */
export function standing(card) {
  if (card.status !== "done") return card.status;
  if (!card.verified) return "unverified";
  return card.proven ? "proven" : "verified";
}

export const standingName = (card) =>
  card.reverted ? "Reverted" : (DONE[standing(card)] ?? statusName(card.status));

export const badge = (card) =>
  h("span.badge", { class: `is-${standing(card)}` }, icon(standing(card)), standingName(card));

export const chip = (...content) => h("span.chip", null, content);
export const commitChip = (commit) => chip(icon("commit"), h("code", null, shortCommit(commit)));
export const time = (moment) => h("time", { title: dateAndTime(moment) }, relative(moment));

/** The board's own sentences put commands in backticks. */
export function reasonText(reason) {
  const said = reason.replace(/^review-required:\s*(\S)/i, (_, first) => first.toUpperCase());
  return said.split(/`([^`]+)`/).map((text, n) => (n % 2 ? h("code", null, text) : text));
}

/** For a list, without the closing advice on what to type: opening the card gives buttons. */
export const briefReason = (reason) => reasonText(reason.replace(/[.;] `kanproof .*/, "."));

export const button = (label, onclick, { kind, ...rest } = {}) =>
  h("button.button", { type: "button", class: kind, onclick, ...rest }, label);

/** A button that changes the board, and so is not for a read-only session. */
export const action = (...settings) => session.canWrite && button(...settings);

export const iconButton = (name, label, onclick) =>
  button(icon(name), onclick, { kind: ["quiet", "square"], "aria-label": label, title: label });

export const cardLink = (card) =>
  h(
    "a.card-link",
    { href: cardAddress(card.id), title: standingName(card) },
    icon(standing(card)),
    h("span", null, card.title),
  );

export const section = (heading, ...content) =>
  h("section.section", { key: heading }, h("h3", null, heading), content);

/** Says how much of one of a card's lists is not shown, with the way to it. */
export const leftOut = (count, noun) =>
  count > 0 &&
  h(
    "p.cut",
    null,
    `Not shown: ${countOf(count, noun)}.`,
    h("a.button", { href: addressWith({ whole: "true" }) }, "Show all"),
  );

export const nothing = (name, heading, ...advice) =>
  h("div.nothing", null, icon(name), h("h2", null, heading), advice);

export const command = (text) => h("code.command", null, text);

export const output = (text, label) =>
  h("pre.output", { tabindex: 0, role: "group", "aria-label": label }, text);

export function select(label, choices, value, onchange) {
  const options = Object.entries(choices).map(([key, name]) =>
    h("option", { key, value: key }, name),
  );
  const choose = (event) => onchange(event.target.value);
  return h(
    "select",
    { key: label, "aria-label": label, value: value ?? "", onchange: choose },
    options,
  );
}

export const meter = (share, kind) =>
  h("span.meter", { class: kind, style: { "--share": Math.min(share, 1) } });

export const ELSEWHERE = { target: "_blank", rel: "noreferrer noopener" };

const PROSE =
  /^(div|span|p|h[1-6]|[uo]l|li|blockquote|pre|code|em|strong|s|a|[bh]r|t(able|head|body|[rhd]))$/;

/** Markdown, from the tree that the server has parsed. */
export const prose = (tree) => h("div.prose", null, tree.children?.map(proseNode));

function proseNode(node) {
  if (typeof node === "string") return node;
  const { href, start, children = [] } = node;
  const tag = PROSE.test(node.tag) ? node.tag.replace(/^h\d/, "h4.$&") : "span";
  const link = href && { href, title: href, ...ELSEWHERE };
  const isTask = tag === "li" && /^[☐☑]/.test(children[0]);
  return h(tag, { ...link, start, class: isTask && "task" }, children.map(proseNode));
}
