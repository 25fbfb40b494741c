// A field in which cards are found and chosen.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { icon } from "./icons.js";
import { button, iconButton, standing } from "./parts.js";

const SHOWN = 6;

export const picked = (value) => JSON.parse(value).map(({ id }) => id);

export function picker(label, name, { except } = {}) {
  let [found, note] = [[], ""];
  const chosen = () => JSON.parse(store.value);
  const choose = (cards) => {
    [store.value, box.value, found, note] = [JSON.stringify(cards), "", [], ""];
    store.dispatchEvent(new Event("input", { bubbles: true }));
    draw();
    box.focus();
  };
  const add = ({ id, title }) => choose([...chosen(), { id, title }]);
  const search = async () => {
    const q = box.value.trim();
    const { columns = [], message } = q ? await get("columns", { q }).catch((error) => error) : {};
    if (q !== box.value.trim()) return;
    const taken = [except, ...picked(store.value)];
    const cards = columns.flatMap((column) => column.cards).filter(({ id }) => !taken.includes(id));
    found = cards.slice(0, SHOWN);
    note = message ?? (cards.length > SHOWN ? "More match. Type more of the title." : "");
    if (q && !cards.length) note ||= "No card matches.";
    box.setCustomValidity(q ? "Choose a card from the list, or clear this." : "");
    draw();
  };
  const onkeydown = async (event) => {
    if (event.key !== "Enter" || !box.value) return;
    event.preventDefault();
    await search();
    if (found.length) add(found[0]);
  };
  const draw = () => {
    const words = (card) => [h("span", null, card.title), h("code.muted", null, card.id)];
    const drop = (card) => () => choose(chosen().filter(({ id }) => id !== card.id));
    const option = (card) =>
      button([icon(standing(card)), words(card)], () => add(card), { kind: "quiet", key: card.id });
    const choice = (card) =>
      h("div.choice", null, words(card), iconButton("close", `Remove ${card.title}`, drop(card)));
    if (!box.value) box.setCustomValidity("");
    render(list, found.map(option), note && h("p.muted", null, note), chosen().map(choice));
  };
  const store = h("input", { type: "hidden", name, value: "[]", onchange: draw });
  const settings = { placeholder: "Search by title, id or key", autocomplete: "off" };
  const box = h("input", { ...settings, maxlength: 80, oninput: search, onkeydown });
  const list = h("div.choices");
  return h("div.picker", null, h("label.field", null, h("span", null, label), box), list, store);
}
