// Following the event log. EventSource cannot send the key, so this reads the stream itself.

import { request } from "./api.js";

const LONGEST_WAIT = 5000;
const LONGEST_SILENCE = 45_000; // the server says something every 15 seconds

/** Awaits `onNews(cursor)` after each batch of events, and `onNews()` on connecting again. */
export async function follow(cursor, { onNews, onConnection }) {
  let wait = 0;
  for (;;) {
    await untilVisible();
    try {
      for await (const reached of cursors(cursor)) {
        onConnection(true);
        if (wait) await onNews();
        else if (reached !== cursor) await onNews(reached);
        [cursor, wait] = [reached, 0];
      }
    } catch {
      // However it ended, the remedy is to connect again.
    }
    if (!document.hidden) onConnection(false);
    wait = Math.min(wait * 2 || 250, LONGEST_WAIT);
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}

/** A browser allows a host six connections, so a hidden tab gives its own up. */
async function* cursors(after) {
  const ending = new AbortController();
  const { signal } = ending;
  document.addEventListener("visibilitychange", () => ending.abort(), { signal });
  let watchdog;
  try {
    const response = await request(`stream?after=${after}`, { signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unread = "";
    for (let chunk; !(chunk = await reader.read()).done;) {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => ending.abort(), LONGEST_SILENCE);
      const lines = (unread + chunk.value).split("\n");
      unread = lines.pop();
      const last = lines.findLast((line) => line.startsWith("id: "));
      if (last) yield Number(last.slice(4));
    }
  } finally {
    clearTimeout(watchdog);
    ending.abort();
  }
}

function untilVisible() {
  return new Promise((resolve) => {
    if (!document.hidden) resolve();
    else document.addEventListener("visibilitychange", resolve, { once: true });
  });
}
