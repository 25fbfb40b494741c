// The row of numbers that answers the morning's first questions.

import { h } from "../dom.js";
import { dollars, number, pileSize } from "../format.js";
import { icon } from "../icons.js";
import { addressOf } from "../route.js";

export function figures(
  { verified, unproven, needs_you, running, spent_usd },
  period = "last 24 h",
) {
  const figure = (mark, value, label, route, kind) =>
    h(
      "a.figure",
      { key: label, href: addressOf(route), class: kind },
      h("b", null, value),
      h("span", null, mark && icon(mark), label),
    );
  return h(
    "div.figures",
    null,
    figure("verified", number(verified), "Verified", { verified: "true" }),
    figure("unproven", number(unproven), "Done, unproven", { verified: "false" }),
    figure(
      "inbox",
      pileSize(needs_you),
      "Needs you",
      { view: "inbox" },
      needs_you.count && "urgent",
    ),
    figure("running", number(running), "Running", { view: "lanes" }),
    figure(null, dollars(spent_usd), `Cost, ${period}`, { view: "report" }),
  );
}
