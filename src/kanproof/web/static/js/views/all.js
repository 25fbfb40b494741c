// A view has a `title`, `load(route, ask)` and `draw(shown)`. It may also have `tools` for the
// top bar, `tiles` for the keyboard, `arrived`, and `holdsCard` if it shows the open card itself.

import * as board from "./board.js";
import * as graph from "./graph.js";
import * as inbox from "./inbox.js";
import * as lanes from "./lanes.js";
import * as report from "./report.js";
import * as schedules from "./schedules.js";

export const VIEWS = { board, inbox, report, graph, lanes, schedules };
