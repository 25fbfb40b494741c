// Where each card goes in the picture of the graph: to the right of all that it waits for.

const PASSAGE = 0.4; // of a row: the room that links get, to cross a column between its cards

/**
 * `places` gives each id's { column, row }, and `routes` the places that each link goes through.
 * Groups with no link between them are stacked.
 */
export function layOut(ids, links) {
  const columns = columnsOf(ids, links);
  const stops = new Map(ids.map((id) => [id, stop(columns.get(id), 1)]));
  const routes = links.map(([parent, child]) => {
    const route = [stops.get(parent)];
    for (let column = route[0].column + 1; column < columns.get(child); column++) {
      const name = `${parent} ${column}`; // a parent's long links travel together
      if (!stops.has(name)) stops.set(name, stop(column, PASSAGE));
      route.push(stops.get(name));
    }
    route.push(stops.get(child));
    route.slice(1).forEach((each, n) => join(route[n], each));
    return route;
  });
  let top = 0;
  for (const first of stops.values()) if (first.row === undefined) top = place(groupOf(first), top);
  return { places: stops, routes };
}

const stop = (column, height) => ({ column, height, before: new Set(), after: new Set() });

function join(earlier, later) {
  earlier.after.add(later);
  later.before.add(earlier);
}

function columnsOf(ids, links) {
  const parents = Map.groupBy(links, ([, child]) => child);
  const columns = new Map();
  const columnOf = (id) => {
    if (!columns.has(id)) {
      const theirs = (parents.get(id) ?? []).map(([parent]) => columnOf(parent));
      columns.set(id, Math.max(-1, ...theirs) + 1);
    }
    return columns.get(id);
  };
  ids.forEach(columnOf);
  return columns;
}

function groupOf(first) {
  const group = new Set([first]);
  for (const each of group) for (const other of [...each.before, ...each.after]) group.add(other);
  return [...group].sort((a, b) => a.column - b.column);
}

/** Each goes as near as it can to the middle of those before it. Gives the next free row. */
function place(group, top) {
  const wish = ({ before }) =>
    before.size ? [...before].reduce((sum, { row }) => sum + row, 0) / before.size : top;
  let bottom = top;
  for (const column of Map.groupBy(group, ({ column }) => column).values()) {
    let free = top - 0.5;
    for (const each of column.sort((a, b) => wish(a) - wish(b))) {
      each.row = Math.max(wish(each), free + each.height / 2);
      free = each.row + each.height / 2;
    }
    bottom = Math.max(bottom, free);
  }
  return bottom + 0.8;
}
