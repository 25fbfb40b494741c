// Calls to the server. The cookie is half of the credential, and the key kept here is the other.

const KEY = "kanproof-key";

export const session = { canWrite: false };

export class Refusal extends Error {
  constructor({ error, code }) {
    super(error);
    this.code = code;
  }
}

/** Signing in leaves the key in the address, from which it must go at once. */
export function takeKeyFromAddress() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) localStorage.setItem(KEY, key);
  history.replaceState(null, "", location.pathname + location.search);
}

export async function request(path, { headers, ...options } = {}) {
  const key = { "Kanproof-Key": localStorage.getItem(KEY) ?? "" };
  let response;
  try {
    response = await fetch(`/api/${path}`, { ...options, headers: { ...key, ...headers } });
  } catch {
    throw new Refusal({ error: "The server cannot be reached.", code: "offline" });
  }
  if (response.ok) return response;
  const failure = { error: `The server failed (${response.status}).`, code: "failed" };
  throw new Refusal(await response.json().catch(() => failure));
}

/** With `asOf`, an event's id, the reply may be one that other open pages were given. */
export async function get(operation, query = {}, asOf = undefined) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const headers = asOf ? { "Kanproof-As-Of": asOf } : {};
  const response = await request(`${operation}?${new URLSearchParams(given)}`, { headers });
  session.canWrite = response.headers.get("Kanproof-Access") === "write";
  return response.json();
}

export async function post(operation, args) {
  const headers = { "Content-Type": "application/json" };
  const response = await request(operation, {
    method: "POST",
    headers,
    body: JSON.stringify(args),
  });
  return response.json();
}
