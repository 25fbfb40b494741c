// Calls to the server. The cookie is half of the credential, and the key kept here is the other.

const KEY = "kanproof-key";
const PATIENCE = 30_000; // milliseconds, and one more for every 50 bytes that are sent

export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** `cursor` is the last event that the page has shown. */
export const session = { canWrite: false, isLive: true, board: "", cursor: 0 };

export class Refusal extends Error {
  constructor({ error, code, ...details }) {
    super(error);
    Object.assign(this, { code, details });
  }
}

/**
 * Signing in leaves the key in the address, from which it must go at once.
 * In a browser that can already write, the read-only link holds for its own tab alone.
 */
export async function takeKeyFromAddress() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  history.replaceState(null, "", location.pathname + location.search);
  if (!key) return;
  sessionStorage.removeItem(KEY);
  if (![null, key].includes(localStorage.getItem(KEY))) await get("lanes").catch(() => {});
  (session.canWrite ? sessionStorage : localStorage).setItem(KEY, key);
}

export async function request(path, { headers, ...options } = {}) {
  const key = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY) ?? "";
  const own = { "Kanproof-Key": key, "Kanproof-Zone": ZONE };
  const response = await fetch(`/api/${path}`, { ...options, headers: { ...own, ...headers } });
  if (response.ok) return response;
  const failure = { error: `The server failed (${response.status}).`, code: "failed" };
  throw new Refusal(await response.json().catch(() => failure));
}

async function exchange(path, options) {
  const ending = new AbortController();
  const timer = setTimeout(() => ending.abort(), PATIENCE + (options.body?.length ?? 0) / 50);
  try {
    const response = await request(path, { ...options, signal: ending.signal });
    session.canWrite = response.headers.get("Kanproof-Access") === "write";
    return await response.json();
  } catch (error) {
    if (error instanceof Refusal) throw error;
    const cause = ending.signal.aborted ? "did not answer" : "cannot be reached";
    const advice = options.body ? " It is safe to try again: nothing is done twice." : "";
    throw new Refusal({ error: `The server ${cause}.${advice}`, code: "offline" });
  } finally {
    clearTimeout(timer);
  }
}

/** With `asOf`, an event's id, the reply may be one that other open pages were given. */
export function get(operation, query = {}, asOf = undefined) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const headers = asOf ? { "Kanproof-As-Of": asOf } : {};
  return exchange(`${operation}?${new URLSearchParams(given)}`, { headers });
}

export function post(operation, args) {
  const headers = { "Content-Type": "application/json" };
  return exchange(operation, { method: "POST", headers, body: JSON.stringify(args) });
}
