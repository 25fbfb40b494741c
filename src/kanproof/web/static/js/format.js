// Numbers, times and names as people read them.

const STATUSES = { todo: "Waiting", qc_review: "In review" };
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "m"],
];

export const sentence = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const statusName = (status) => STATUSES[status] ?? sentence(status);
export const number = (value) => value.toLocaleString("en");
export const countOf = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const pileSize = (pile) => number(pile.count) + (pile.or_more ? "+" : "");
export const shortCommit = (commit) => commit.slice(0, 7);
export const now = () => Date.now() / 1000;

export function dollars(amount) {
  if (amount == null) return "–";
  return amount.toLocaleString("en", { style: "currency", currency: "USD" });
}

export function bytes(size) {
  if (size < 1024) return countOf(size, "byte");
  return size < 2 ** 20 ? `${Math.round(size / 1024)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}

export function duration(seconds) {
  const index = UNITS.findIndex(([size]) => seconds >= size);
  if (index < 0) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))}s`;
  const [[size, unit], [lesser, lesserUnit] = [1, "s"]] = UNITS.slice(index);
  const rest = Math.floor((seconds % size) / lesser);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${lesserUnit}` : ""}`;
}

export function relative(moment) {
  const gap = now() - moment;
  if (Math.abs(gap) < 60) return gap < -1 ? "in a moment" : "just now";
  const [size, unit] = UNITS.find(([least]) => Math.abs(gap) >= least);
  const rough = `${Math.round(Math.abs(gap) / size)}${unit}`;
  return gap > 0 ? `${rough} ago` : `in ${rough}`;
}

export const dateAndTime = (moment) =>
  new Date(moment * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
