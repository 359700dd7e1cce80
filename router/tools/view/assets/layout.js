// Where boxes and links go. dagre lays out each open group alone, innermost first, and the group is then one large
// node of the next. A link is made of one leg for each group that it crosses.

const BOX = { width: 212, height: 46 };
const FRAME = { side: 14, top: 34, bottom: 14 };
const GAP = 28;
const ARROW = 6;
// Links from outside a group start at ENTRY, and links to the outside end at EXIT.
const [ENTRY, EXIT] = [{ id: "entry" }, { id: "exit" }];
// dagre adds a node for each row that a link passes. Past this many in a group, the longest links are not routed.
const ROUTING_BUDGET = 600;
const MAX_ROW = 4; // More boxes than this that could share a row go on in the next.

/** Gives every visible node its x, y, width and height, and returns the links with their points. */
function layOut() {
  for (const group of groups) group.legs = new Map();
  const all = [...links(), ...sequence()];
  const routes = all.filter((link) => !link.distant).map((link) => ({ ...link, legs: legsOf(link) }));
  arrange(root);
  settle(root, 0, 0);
  return [
    ...routes.map((route) => ({ ...route, points: pointsOf(route), direct: route.legs.some((leg) => !leg.lanes) })),
    ...all.filter((link) => link.distant),
  ];
}

function legsOf({ from, to }) {
  const leg = (group, start, end) => {
    const key = `${start.id} ${end.id}`;
    if (!group.legs.has(key)) group.legs.set(key, { group, start, end });
    return group.legs.get(key);
  };
  const [up, down] = [[from, ...ancestors(from)], [to, ...ancestors(to)]];
  while (up.at(-1) === down.at(-1)) {
    up.pop();
    down.pop();
  }
  return [
    ...up.slice(0, -1).map((node) => leg(node.parent, node, EXIT)),
    leg(up.at(-1).parent, up.at(-1), down.at(-1)),
    ...down.slice(0, -1).reverse().map((node) => leg(node.parent, ENTRY, node)),
  ];
}

/** The row of each child if all go as high as they can, and pairs of children that keep the rows short. */
function rowsOf(group) {
  const [row, filled, stacked] = [new Map([[ENTRY, 0]]), [], []];
  const arriving = grouped([...group.legs.values()], (leg) => leg.end);
  const feeding = new Set([...group.legs.values()].filter((leg) => leg.end !== EXIT).map((leg) => leg.start));
  for (const child of group.children) {
    row.set(child, 1);
    if (feeding.has(child) && !arriving.has(child)) continue; // dagre lowers it to just above what it feeds.
    const highest = 1 + Math.max(0, largest(arriving.get(child) ?? [], (leg) => row.get(leg.start)));
    let number = highest;
    while ((filled[number] ??= []).length === MAX_ROW) number++;
    if (number > highest) stacked.push([filled[number - 1][filled[number].length], child]);
    filled[number].push(child);
    row.set(child, number);
  }
  row.set(EXIT, 1 + Math.max(...row.values()));
  return { row, stacked };
}

/** The legs that dagre is to route: the shortest, as far as the budget goes. */
function affordable(group, row) {
  const passed = (leg) => row.get(leg.end) - row.get(leg.start) - 1;
  let spent = 0;
  const legs = [...group.legs.values()].sort((a, b) => passed(a) - passed(b));
  return legs.filter((leg) => (spent += passed(leg) + 1) <= ROUTING_BUDGET);
}

function arrange(group) {
  const graph = new dagre.graphlib.Graph().setGraph({ ranksep: GAP, nodesep: 24, edgesep: 14 });
  for (const child of group.children) {
    if (child.open) arrange(child);
    else Object.assign(child, BOX);
    graph.setNode(child.id, { width: child.width, height: child.height });
  }
  const { row, stacked } = rowsOf(group);
  for (const [above, below] of stacked) graph.setEdge(above.id, below.id, {});
  const legs = affordable(group, row);
  for (const { start, end } of legs) {
    for (const node of [start, end]) if (!graph.hasNode(node.id)) graph.setNode(node.id, { width: 1, height: 1 });
    graph.setEdge(start.id, end.id, {});
  }
  if (group.children.length) dagre.layout(graph);

  const placed = group.children.map((child) => graph.node(child.id));
  const rows = new Map([...grouped(placed, (node) => node.y)].map(([y, row]) => [y, largest(row, (node) => node.height)]));
  const lanesOf = ({ start, end }) => graph.edge(start.id, end.id).points.slice(1, -1).filter(({ y }) => rows.has(y));
  const extents = [...placed, ...legs.flatMap(lanesOf).map((lane) => ({ ...lane, width: 0, height: 0 }))];
  const left = -largest(extents, (node) => node.width / 2 - node.x) - FRAME.side;
  const top = -largest(extents, (node) => node.height / 2 - node.y) - FRAME.top;
  group.width = Math.max(largest(extents, (node) => node.x + node.width / 2) - left + FRAME.side, 0) || 1;
  group.height = Math.max(largest(extents, (node) => node.y + node.height / 2) - top + FRAME.bottom, 0) || 1;

  // A lane is a stretch of a row that a link may run straight down.
  const lane = ({ x, y }) => ({ x: x - left, top: y - top - rows.get(y) / 2, bottom: y - top + rows.get(y) / 2 });
  group.children.forEach((child, place) => (child.lane = lane(placed[place])));
  for (const leg of legs) leg.lanes = lanesOf(leg).map(lane);
}

function settle(node, x, y) {
  Object.assign(node, { x, y });
  if (!node.open) return;
  for (const child of node.children) {
    const { lane } = child;
    settle(child, x + lane.x - child.width / 2, y + (lane.top + lane.bottom - child.height) / 2);
  }
}

/** A link enters frames straight above its destination, so that links to different boxes stay apart. */
function pointsOf({ from, to, legs }) {
  let x = from.x + from.width / 2;
  let turn = null; // The height by which the link is to have moved across.
  const points = [[x, from.y + from.height]];
  function across(newX, bottom) {
    x = newX;
    points.push([x, turn], [x, bottom]);
    turn = null;
  }
  for (const { group, start, end, lanes = [] } of legs) {
    if (start !== ENTRY) points.push([x, group.y + start.lane.bottom]);
    for (const lane of lanes) {
      turn ??= group.y + lane.top;
      across(group.x + lane.x, group.y + lane.bottom);
    }
    if (end !== EXIT) turn ??= group.y + end.lane.top - ARROW;
  }
  across(to.x + to.width / 2, to.y - ARROW);
  return points;
}
