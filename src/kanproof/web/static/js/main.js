// Loads what the address asks for, draws it, and does so again whenever the board changes.

import { ignoreRepeats } from "./acts.js";
import { Refusal, get, session, takeKeyFromAddress } from "./api.js";
import * as cardPane from "./card/pane.js";
import { h, render } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { follow } from "./live.js";
import { reasonText } from "./parts.js";
import { cardAddress, current, followLinks } from "./route.js";
import { applyTheme, sidebar, signedOut, topBar, unreachable } from "./shell.js";
import { VIEWS } from "./views/all.js";

const FIRST_RETRY = 2000;
const LOG_INTERVAL = 1000;
const IDLE_INTERVAL = 30_000; // for what changes with no event: ages, pauses and budgets

const root = document.getElementById("app");
let shown; // { route, view, summary, data, card }
let trouble; // why the last load failed
let isConnected = true;
let [begun, applied, loadedAt] = [0, 0, 0];

async function load(asOf) {
  const [turn, address, route] = [++begun, location.search, current()];
  const view = Object.hasOwn(VIEWS, route.view) ? VIEWS[route.view] : VIEWS.board;
  const ask = (operation, query) => get(operation, query, asOf);
  const loads = [ask("summary"), view.load(route, ask), cardPane.load(route, ask)];
  const loaded = await Promise.all(loads).catch((error) => error);
  if (turn < applied || address !== location.search) return;
  [applied, loadedAt] = [turn, Date.now()];
  trouble = loaded instanceof Error ? loaded : undefined;
  const wasOpen = shown?.route.card;
  if (!trouble) shown = { route, view, summary: loaded[0], data: loaded[1], card: loaded[2] };
  if (!trouble)
    Object.assign(session, { board: shown.summary.board, cursor: shown.summary.cursor });
  const focused = document.activeElement;
  draw();
  if (!focused.isConnected) tileOf(focused.dataset.card)?.focus(); // it has changed column
  if (!trouble && route.card !== wasOpen) moveFocus(wasOpen);
  if (!trouble) view.arrived?.(shown);
  else if (!(trouble instanceof Refusal)) reportError(trouble);
}

function draw() {
  if (trouble?.code === "unauthorised") return render(root, signedOut());
  if (!shown) return render(root, trouble && unreachable(trouble.message));
  const { view, card, summary } = shown;
  session.isLive = isConnected && trouble?.code !== "offline";
  const pane = card && cardPane.draw(shown, { floats: !view.holdsCard?.(), warning: warning() });
  const inert = Boolean(pane) && !view.holdsCard?.();
  const pile = summary.needs_you.count;
  document.title = `${pile ? `(${pile}) ` : ""}${view.title} · ${summary.board} · Kanproof`;
  return render(
    root,
    sidebar(shown, { isLive: session.isLive, inert }),
    h("main.main", { inert }, topBar(shown), !inert && warning(), view.draw(shown, !inert && pane)),
    inert && [h("a.scrim", { href: cardAddress(null), tabindex: -1, "aria-hidden": "true" }), pane],
  );
}

function warning() {
  const offline = "The server cannot be reached, so this may be out of date. Trying again…";
  const text = session.isLive ? trouble?.message : offline;
  return text && h("p.warning", { role: "alert" }, h("span", null, reasonText(text)));
}

const tileOf = (id) => id && document.querySelector(`[data-card="${CSS.escape(id)}"]`);

/** Into a card that has opened, or back to where it was opened from. */
function moveFocus(wasOpen) {
  (shown.card ? document.querySelector(".pane.floats") : tileOf(wasOpen))?.focus();
}

async function keepFresh() {
  const interval = cardPane.isTailing(shown) ? LOG_INTERVAL : IDLE_INTERVAL;
  if (!document.hidden && Date.now() - loadedAt >= interval) await load();
  setTimeout(keepFresh, LOG_INTERVAL / 2);
}

function onConnection(connected) {
  if (!connected) load(); // which finds out why: a new server wants a new sign-in
  if (connected === isConnected) return;
  isConnected = connected;
  draw();
}

applyTheme();
await takeKeyFromAddress();
ignoreRepeats();
followLinks();
listenForKeys(() => shown);
addEventListener("kanproof:reload", () => load());
addEventListener("kanproof:redraw", draw);
matchMedia("(width > 860px)").addEventListener("change", draw);
await load();
while (!shown) await new Promise((resolve) => setTimeout(resolve, FIRST_RETRY)).then(load);
follow(shown.summary.cursor, { onNews: load, onConnection });
keepFresh();
