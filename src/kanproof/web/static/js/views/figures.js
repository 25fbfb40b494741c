// The row of numbers that answers the morning's first questions.

import { h } from "../dom.js";
import { dollars, number, pileSize } from "../format.js";
import { icon } from "../icons.js";
import { addressOf } from "../route.js";

export const figure = (mark, value, label, route, kind) =>
  h(
    route ? "a.figure" : "div.figure",
    { key: label, href: route && addressOf(route), class: kind },
    h("b", null, value),
    h("span", null, mark && icon(mark), label),
  );

export const figures = ({ verified, unproven, needs_you, running, spent_usd }) =>
  h(
    "div.figures",
    null,
    figure("done", number(verified), "Verified, all time", { verified: "true" }),
    figure("unverified", number(unproven), "Not verified, all time", { verified: "false" }),
    figure(
      "inbox",
      pileSize(needs_you),
      "Needs you",
      { view: "inbox" },
      needs_you.count && "urgent",
    ),
    figure("running", number(running), "Running", { view: "lanes" }),
    figure(null, dollars(spent_usd), "Cost, last 24 h", { view: "report" }),
  );
