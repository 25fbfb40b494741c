// The frame around every view.

import { session } from "./api.js";
import { h } from "./dom.js";
import { createCard } from "./forms.js";
import { pileSize } from "./format.js";
import { icon } from "./icons.js";
import { showKeys } from "./keys.js";
import { action, chip, command, iconButton, nothing } from "./parts.js";
import { addressOf } from "./route.js";
import { VIEWS } from "./views/all.js";

const THEME = "kanproof-theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

/** Going back to the system's own scheme forgets the choice. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem(THEME) === other) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
  applyTheme();
}

export function sidebar({ summary, view }, { isLive, inert }) {
  const link = ([name, each]) =>
    h(
      "a",
      { key: name, href: addressOf({ view: name }), "aria-current": each === view && "page" },
      icon(name),
      h("span", null, each.title),
      name === "inbox" &&
        summary.needs_you.count > 0 &&
        h("b.count", null, pileSize(summary.needs_you)),
    );
  return h(
    "nav.sidebar",
    { "aria-label": "Views", inert },
    h(
      "div.brand",
      null,
      h("img", { src: "/static/icon.svg", alt: "Kanproof" }),
      h("b", null, summary.board),
    ),
    h("div.views", null, Object.entries(VIEWS).map(link)),
    h(
      "div.foot",
      null,
      h("span.connection", { class: isLive && "live" }, isLive ? "Live" : "Offline"),
      iconButton("keys", "Keyboard shortcuts", showKeys),
      iconButton("theme", "Light or dark", switchTheme),
    ),
  );
}

export function topBar(shown) {
  const { view, summary } = shown;
  return h(
    "header.top",
    null,
    h("h1", null, view.title),
    h("div.tools", { key: view.title }, view.tools?.(shown)),
    !session.canWrite && chip(icon("lock"), "Read-only"),
    action([icon("plus"), "New card"], () => createCard(summary), { kind: "primary" }),
  );
}

export const signedOut = () =>
  h(
    "main.alone",
    null,
    nothing(
      "lock",
      "Sign in from your terminal",
      h(
        "p",
        null,
        "This board can start programs, so it opens only by its server's link. This prints it:",
      ),
      command("kanproof serve --link"),
    ),
  );

/** The fault may lie in the address: an old bookmark, say. */
export function unreachable(problem) {
  const home = location.search && h("a.button", { href: "/" }, "Go to the board");
  const why = h("p", null, problem);
  return h("main.alone", null, nothing("blocked", "This cannot be shown", why, home));
}
