// Where each card goes in the picture of the graph: to the right of all that it waits for.

/** A Map from each id to its { column, row }. Groups with no link between them are stacked. */
export function layOut(ids, links) {
  const parents = new Map(ids.map((id) => [id, []]));
  const neighbours = new Map(ids.map((id) => [id, []]));
  for (const [parent, child] of links) {
    parents.get(child).push(parent);
    neighbours.get(child).push(parent);
    neighbours.get(parent).push(child);
  }
  const places = new Map();
  let top = 0;
  for (const id of ids) {
    if (!places.has(id)) top = placeGroup(groupOf(id, neighbours), parents, top, places);
  }
  return places;
}

function groupOf(first, neighbours) {
  const group = new Set([first]);
  for (const id of group) for (const other of neighbours.get(id)) group.add(other);
  return group;
}

/** Each card goes as near as it can to the middle of its parents. Gives the next free row. */
function placeGroup(group, parents, top, places) {
  let bottom = top;
  for (let column = 0; group.size; column++) {
    const isFree = (id) => parents.get(id).every((parent) => places.has(parent));
    const free = [...group].filter(isFree);
    const wishes = (free.length ? free : [...group]).map((id) => {
      const rows = parents.get(id).map((parent) => places.get(parent)?.row ?? top);
      return { id, wish: rows.length ? rows.reduce((a, b) => a + b) / rows.length : top };
    });
    let next = top;
    for (const { id, wish } of wishes.sort((a, b) => a.wish - b.wish)) {
      const row = Math.max(wish, next);
      places.set(id, { column, row });
      group.delete(id);
      next = row + 1;
    }
    bottom = Math.max(bottom, next);
  }
  return bottom + 0.3;
}
