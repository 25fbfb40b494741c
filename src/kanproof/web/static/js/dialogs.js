// Dialogs. They live outside what is drawn again, so no update disturbs them.

import { perform, toast } from "./acts.js";
import { h } from "./dom.js";
import { draftOf, dropDraft, keepDraft } from "./drafts.js";
import { button, reasonText } from "./parts.js";

const KEPT = "Not sent. What you typed is kept for when you open this form again.";

function open(title, ...content) {
  const heading = h("h2", { id: "dialog-title", title }, title);
  const box = h("dialog", { "aria-labelledby": "dialog-title" }, heading, content);
  box.addEventListener("close", () => box.remove());
  document.body.append(box);
  box.showModal();
  return box;
}

/** Only the body scrolls, so the buttons, and a refusal, are on the smallest screen. */
const body = (...content) => h("div.body", null, content);
const close = () => button("Close", ({ target }) => target.closest("dialog").close());

export const dialog = (title, content, ...buttons) =>
  open(title, body(content), h("div.buttons", null, buttons, close()));

/**
 * `request(changes, values)` gives the arguments for `perform`. If that is refused, the form stays.
 * `draft` is the name under which typing is kept, and `version` that of what the form shows.
 * An edit has `latest()`, which gives the `values` and `version` that are saved now.
 */
export function form({ title, intro, fields, verb, kind = "primary", request, ...options }) {
  let { version } = options;
  const { draft, latest } = options;
  const controls = () => [...box.querySelectorAll("[name]")];
  const property = (control) => (control.type === "checkbox" ? "checked" : "value");
  const values = () =>
    Object.fromEntries(controls().map((each) => [each.name, each[property(each)]]));
  const changes = () =>
    Object.fromEntries(Object.entries(values()).filter(([name, value]) => value !== first[name]));
  const isChanged = () => Object.keys(changes()).length > 0;
  const fill = (given) => {
    for (const control of controls().filter(({ name }) => name in given)) {
      control[property(control)] = given[control.name];
      control.dispatchEvent(new Event("change"));
      if (control.closest("details")) control.closest("details").open = true;
    }
  };
  const keep = () => {
    if (draft) isChanged() ? keepDraft(draft, { changes: changes(), version }) : dropDraft(draft);
  };

  /** Fields that were left alone take the newer values, and the others show them. */
  const showNewer = async () => {
    const now = await latest();
    const mine = changes();
    for (const old of box.querySelectorAll(".newer")) old.remove();
    for (const control of controls().filter(({ name }) => name in now.values)) {
      const { name, type } = control;
      const saved = type === "checkbox" ? now.values[name] : [now.values[name]].flat().join("\n");
      if (!(name in mine)) control[property(control)] = saved;
      else if (saved !== first[name] || version !== options.version) {
        const text = h("pre", null, String(saved));
        const newer = h("div.callout.urgent.newer", null, h("b", null, "Saved now"), text);
        (control.closest(".side-by-side") ?? control.closest("label")).before(newer);
      }
      first[name] = name in mine ? saved : control[property(control)];
    }
    version = options.version = now.version;
    keep();
    box.querySelector(".newer")?.scrollIntoView();
    problem.append(` Your text is still here, and ${verb} now replaces what is shown above it.`);
  };
  const submit = async () => {
    const sent = JSON.stringify(changes());
    if (isChanged() || !latest) {
      const [operation, args, done] = request(changes(), values());
      await perform(operation, { ...args, if_version: version }, done, draft);
    }
    if (sent !== JSON.stringify(changes()) && box.open) {
      throw new Error("It was sent, without what you have typed since.");
    }
    if (draft && JSON.stringify(draftOf(draft)?.changes) === sent) dropDraft(draft);
    box.close("sent");
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.disabled) return;
    confirm.disabled = true;
    problem.replaceChildren();
    try {
      await submit();
    } catch (refusal) {
      problem.replaceChildren(...reasonText(refusal.message));
      if (!box.open) toast(`${title}: ${refusal.message}`, { failed: true });
      else if (refusal.code === "outdated" && latest) await showNewer().catch(() => {});
    }
    confirm.disabled = false;
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.metaKey || event.ctrlKey)) confirm.click();
  };
  const discard = () => {
    fill(first);
    version = options.version;
    dropDraft(draft);
    restored.remove();
  };

  const kept = draft && draftOf(draft);
  const restored =
    kept && h("p.cut", null, "This is your unsent draft.", button("Discard", discard));
  const problem = h("p.problem", { role: "alert" });
  const confirm = h("button.button", { class: kind }, verb);
  const content = [
    body(intro && h("p.muted", null, intro), fields, restored),
    problem,
    h("div.buttons", null, close(), confirm),
  ];
  const box = open(title, h("form", { onsubmit, onkeydown, oninput: keep }, content));
  const first = values();
  if (kept) fill(kept.changes);
  if (kept && latest) version = kept.version;
  box.onclose = () => {
    if (draft && isChanged() && !box.returnValue && !confirm.disabled)
      toast(KEPT, { failed: true });
  };
}

export function field(label, name, { tag = "input", choices = {}, ...settings } = {}) {
  const options = Object.entries(choices).map(([value, text]) => h("option", { value }, text));
  const control = h(tag, { name, autocomplete: "off", ...settings }, options);
  return h("label.field", null, h("span", null, label), control);
}

export const checkbox = (label, name, checked) =>
  h("label.checkbox", null, h("input", { type: "checkbox", name, checked }), label);

export const side = (...fields) => h("div.side-by-side", null, fields);

export const laneChoices = (lanes, none) =>
  Object.fromEntries([["", none], ...lanes.map((lane) => [lane, lane])]);

/** Where there is no default lane, a card that is given none does not start. */
export function laneField({ lanes, default_lane }, lane) {
  const choices = laneChoices(lanes, default_lane ? `Default (${default_lane})` : "None yet");
  const value = lanes.includes(lane) ? lane : "";
  return field("Lane", "assignee", { tag: "select", value, choices });
}
