// Icons on a 16-unit grid. Each status has a shape of its own, so none relies on colour.

import { h } from "./dom.js";

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";
const SHIELD = "M8 1.2 13.8 3.3v4.3c0 3.3-2.4 5.9-5.8 7.2-3.4-1.3-5.8-3.9-5.8-7.2V3.3Z";

// A path is stroked, unless it is given as [class, path].
const ICONS = {
  triage: [RING, "M6.3 6.6a1.7 1.7 0 1 1 2.5 1.5c-.5.3-.8.5-.8.9M8 11v.01"],
  todo: [RING, "M5.5 8h.01M8 8h.01M10.5 8h.01"],
  scheduled: [RING, "M8 5v3.2l2 1.2"],
  ready: [RING],
  running: [RING, ["solid", "M8 4a4 4 0 0 1 0 8Z"]],
  blocked: [
    ["solid", "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3Z"],
    ["cut", "M8 4.8v3.7M8 11.1v.01"],
  ],
  qc_review: [
    "M1.5 8S4 3.5 8 3.5 14.5 8 14.5 8 12 12.5 8 12.5 1.5 8 1.5 8ZM8 6.3a1.7 1.7 0 1 0 0 3.4 1.7 1.7 0 0 0 0-3.4",
  ],
  landing: [RING, "M8 5v5.5M5.7 8.5 8 10.8l2.3-2.3"],
  done: [RING, "m5.5 8.2 1.8 1.8 3.3-3.7"],
  proven: [
    ["solid", SHIELD],
    ["cut", "m5.4 8 1.9 1.9 3.4-3.8"],
  ],
  verified: [SHIELD],
  unverified: [["dashed", RING]],
  cancelled: [RING, "m6 6 4 4m0-4-4 4"],
  archived: ["M2 3h12v3H2ZM3 6v7h10V6M6.5 8.7h3"],

  board: ["M2.5 2.5h4v11h-4ZM9.5 2.5h4v7h-4Z"],
  inbox: ["M2 9l1.8-6h8.4L14 9v4H2ZM2 9h3.5l1 1.7h3l1-1.7H14"],
  report: ["M4.5 11a3.5 3.5 0 0 1 7 0M1.5 11h13M8 3v1.5M3 5.5l1 1M13 5.5l-1 1M5 13.7h6"],
  graph: ["M1.5 6h4v4h-4ZM10.5 2h4v4h-4ZM10.5 10h4v4h-4ZM5.5 8H8m2.5-4H8v8h2.5"],
  lanes: ["M2 4h8M5 8h9M2 12h6"],
  schedules: ["M2.5 3.5h11v10h-11ZM2.5 6.7h11M5.5 2v2.5M10.5 2v2.5"],

  plus: ["M8 3.5v9M3.5 8h9"],
  close: ["m4 4 8 8m0-8-8 8"],
  check: ["m3.5 8.5 3 3 6-7"],
  search: ["M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5l3 3"],
  chevron: ["m6 4 4 4-4 4"],
  edit: ["m10.5 2.7 2.8 2.8-7.5 7.5H3v-2.8Z"],
  move: ["M2.5 8h11M9.5 4l4 4-4 4"],
  lock: ["M3.5 7h9v6.5h-9ZM5.5 7V5a2.5 2.5 0 0 1 5 0v2"],
  file: ["M4 2h5l3.5 3.5V14H4ZM9 2v3.5h3.5"],
  commit: ["M8 5.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M1.5 8h4M10.5 8h4"],
  priority: ["m4 8 4-4 4 4M4 12l4-4 4 4"],
  stop: ["M4.5 4.5h7v7h-7z"],
  undo: ["M6 3 3 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H6"],
  theme: [RING, ["solid", "M8 2a6 6 0 0 1 0 12Z"]],
  keys: ["M1.5 4h13v8h-13ZM4.5 6.8h.01M8 6.8h.01M11.5 6.8h.01M5.5 9.5h5"],
};

export function icon(name) {
  const paths = ICONS[name].map((path) => {
    const [style, d] = Array.isArray(path) ? path : [null, path];
    return h("path", { class: style, d });
  });
  return h("svg.icon", { class: `is-${name}`, viewBox: "0 0 16 16", "aria-hidden": "true" }, paths);
}
