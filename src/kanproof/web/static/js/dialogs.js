// Dialogs. They live outside what is drawn again, so no update disturbs them.

import { h } from "./dom.js";
import { button, reasonText } from "./parts.js";

export function dialog(title, ...content) {
  const heading = h("h2", { id: "dialog-title" }, title);
  const onclose = () => box.remove();
  const box = h("dialog", { "aria-labelledby": "dialog-title", onclose }, heading, content);
  document.body.append(box);
  box.showModal();
  return box;
}

/** `submit` gets the fields' values. If it throws, the form stays, with the reason. */
export function form({ title, intro, fields = [], verb, kind = "primary", submit }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h("button.button", { class: kind }, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.disabled) return;
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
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
