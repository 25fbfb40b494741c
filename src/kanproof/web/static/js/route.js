// The address holds all that is on show: the view, its filters, the open card and its tab.

/** Ask for the page to be loaded again, or only drawn again. main.js listens. */
export const reload = () => dispatchEvent(new Event("kanproof:reload"));
export const redraw = () => dispatchEvent(new Event("kanproof:redraw"));

export function current() {
  return { view: "board", ...Object.fromEntries(new URLSearchParams(location.search)) };
}

export function addressOf(route) {
  const given = Object.entries(route).filter(
    ([name, value]) => value && !(name === "view" && value === "board"),
  );
  return given.length ? `/?${new URLSearchParams(given)}` : "/";
}

export const addressWith = (changes) => addressOf({ ...current(), ...changes });
export const cardAddress = (card) => addressWith({ card, tab: null, whole: null });

export function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  reload();
}

export function followLinks() {
  addEventListener("popstate", reload);
  addEventListener("click", (event) => {
    const link = event.target.closest?.('a[href^="/"]');
    if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.getAttribute("href"));
  });
}
