// Dialogs. They live outside what is drawn again, so no update disturbs them.

import { h } from "./dom.js";
import { button, reasonText } from "./parts.js";

const UNSENT = "This is not saved. Press Esc again to throw it away.";

export function dialog(title, ...content) {
  const heading = h("h2", { id: "dialog-title" }, title);
  const onclose = () => box.remove();
  const box = h("dialog", { "aria-labelledby": "dialog-title", onclose }, heading, content);
  document.body.append(box);
  box.showModal();
  return box;
}

/** `submit` gets the fields' values, then the changed ones. If it throws, the form stays. */
export function form({ title, intro, fields = [], verb, kind = "primary", submit }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h("button.button", { class: kind }, verb);
  const values = () => Object.fromEntries(new FormData(box.querySelector("form")));
  const changes = () => Object.entries(values()).filter(([name, value]) => value !== first[name]);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.disabled) return;
    confirm.disabled = true;
    try {
      await submit(values(), Object.fromEntries(changes()));
      box.close();
    } catch (refusal) {
      problem.replaceChildren(...reasonText(refusal.message));
    }
    confirm.disabled = false;
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.metaKey || event.ctrlKey)) confirm.click();
  };
  const buttons = h(
    "div.buttons",
    null,
    button("Close", () => box.close()),
    confirm,
  );
  const lead = intro && h("p.muted", null, intro);
  const box = dialog(title, h("form", { onsubmit, onkeydown }, lead, fields, problem, buttons));
  const first = values();
  box.oncancel = (event) => {
    if (!changes().length || problem.textContent === UNSENT) return;
    event.preventDefault();
    problem.textContent = UNSENT;
  };
}

export function field(label, name, { tag = "input", choices = {}, ...settings } = {}) {
  const options = Object.entries(choices).map(([value, text]) => h("option", { value }, text));
  const control = h(tag, { name, autocomplete: "off", ...settings }, options);
  return h("label.field", null, h("span", null, label), control);
}

export const checkbox = (label, name) =>
  h("label.checkbox", null, h("input", { type: "checkbox", name }), label);

export const side = (...fields) => h("div.side-by-side", null, fields);

export const laneChoices = (lanes, none) =>
  Object.fromEntries([["", none], ...lanes.map((lane) => [lane, lane])]);

/** Where there is no default lane, a card that is given none does not start. */
export function laneField({ lanes, default_lane }, lane) {
  const choices = laneChoices(lanes, default_lane ? `Default (${default_lane})` : "None yet");
  const value = lanes.includes(lane) ? lane : "";
  return field("Lane", "assignee", { tag: "select", value, choices });
}
