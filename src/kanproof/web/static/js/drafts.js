// What has been typed and not yet sent. It outlasts the tab, and goes only once it is saved.

import { session } from "./api.js";

const unstored = new Map(); // for a text that is more than the browser will store
const nameOf = (key) => `kanproof-draft ${session.board} ${key}`;

addEventListener("beforeunload", (event) => unstored.size && event.preventDefault());

export const draftOf = (key) => unstored.get(key) ?? JSON.parse(localStorage.getItem(nameOf(key)));

export function keepDraft(key, changes) {
  const draft = { ...draftOf(key), ...changes };
  try {
    localStorage.setItem(nameOf(key), JSON.stringify(draft));
    unstored.delete(key);
  } catch {
    unstored.set(key, draft);
  }
}

export function dropDraft(key) {
  unstored.delete(key);
  localStorage.removeItem(nameOf(key));
}
