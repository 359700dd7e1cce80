// The graph. A node is an item (an input, an op or an output) or a group of consecutive items, which is open or folded.

const data = JSON.parse(byId("data").textContent);
const tensors = data.tensors.map(([name, type, size, label], place) => {
  return { name, type, size, label, value: data.values?.tensors[place], producer: null, consumers: new Set() };
});
const items = data.items;
const ops = items.filter((item) => item.kind === "op");
const groups = [];

for (const item of items) {
  item.reads = item.reads.map(([field, place]) => ({ field, tensor: tensors[place] }));
  item.makes = item.makes.map((place) => tensors[place]);
  item.members = [item];
  item.ops = item.kind === "op" ? item.members : [];
  for (const { tensor } of item.reads) tensor.consumers.add(item);
  for (const tensor of item.makes) tensor.producer = item;
}

ops.forEach((op, index) => {
  op.index = index;
  op.route = data.routing?.[index];
  op.seconds = data.seconds?.[index] ?? null;
  op.error = null;
});
const findings = (data.findings ?? []).map(([index, differs]) => Object.assign(ops[index], { differs }));
const hasNaN = (op) => op.makes.some((tensor) => tensor.value?.nan);
const withNaN = ops.filter(hasNaN);

// The places at which a comparison measured. Where several end at one op, its panel shows a blamed one.
const points = data.errors ?? [];
points.forEach((point, depth) => {
  const op = ops[point.index];
  Object.assign(point, { op, depth });
  for (const series of ["in", "out", "limit"]) point[series] &&= Number(point[series]);
  op.error = Math.max(op.error, point.out);
  if (!op.point?.blamed) op.point = point;
});

function adopt(entry, parent) {
  if (typeof entry === "number") return Object.assign(items[entry], { parent });
  const group = { kind: entry.kind, parent, open: !parent };
  group.id = groups.push(group);
  group.children = entry.children.map((child) => adopt(child, group));
  group.members = group.children.flatMap((child) => child.members);
  group.ops = group.members.filter((item) => item.kind === "op");
  group.backward = group.ops.length > 0 && group.ops.every((op) => op.backward);
  // A stage is a step, a pass, or a run of either.
  group.isStage = ["step", "pass"].includes(group.kind) || (group.kind === "run" && group.children[0].isStage);
  group.name = parent ? entry.name || runName(group) : "";
  return group;
}

const numbersOf = (list) => `#${list[0].index}–${list.at(-1).index}`;

function runName({ members, isStage }) {
  const [first, last] = [members[0], members.at(-1)];
  if (isStage && first.step !== last.step) return `steps ${first.step}–${last.step}`;
  return first.kind === "op" ? numbersOf(members) : `${first.name} …`;
}

const root = adopt({ children: data.outline }, null);
items.forEach((item, place) => (item.id = groups.length + 1 + place));
const nodes = [...groups, ...items];
for (const node of nodes) node.stage = node.isStage ? node : node.parent?.stage;
const hasSteps = groups.some((group) => group.kind === "step");

/** The groups around `node`, from the innermost to the root. */
function ancestors(node) {
  const found = [];
  for (let group = node.parent; group; group = group.parent) found.push(group);
  return found;
}

/** The box that stands for `node`: itself, or the outermost folded group around it. */
const shownAs = (node) => ancestors(node).findLast((group) => !group.open) ?? node;

const boxesIn = (group) => group.children.flatMap((child) => (child.open ? boxesIn(child) : [child]));

const FEW_BOXES = 24;

/** Folds everything. Then, as long as the boxes are few, opens the passes and any group that is most of its parent. */
function foldAll() {
  for (const group of groups) group.open = group === root || (ops.length > 0 && group.ops.length === ops.length);
  const hidesMuch = (box) => box.kind === "pass" || (box.kind === "scope" && box.ops.length > 0.9 * box.parent.ops.length);
  for (let wanted; (wanted = boxesIn(root).filter(hidesMuch)).length; ) {
    if (boxesIn(root).length + sum(wanted, (group) => group.children.length - 1) > FEW_BOXES) break;
    for (const group of wanted) group.open = true;
  }
}

const openGroups = (group = root) => [group, ...group.children.filter((child) => child.open).flatMap(openGroups)];

/**
 * One link for each pair of boxes between which any tensor passes. Every weight and saved activation passes from stage
 * to stage, so such links are `distant`, and are drawn only for the chosen box.
 */
function links() {
  const boxes = boxesIn(root);
  for (const box of boxes) for (const item of box.members) item.box = box;
  return boxes.flatMap((to) => {
    const sources = new Set();
    for (const item of to.members) for (const { tensor } of item.reads) sources.add(tensor.producer?.box);
    return [...sources].filter((from) => from && from !== to).map((from) => ({ from, to, distant: from.stage !== to.stage }));
  });
}

/** Links that put the stages in the order in which they ran, after the inputs and before the outputs. */
function sequence() {
  return openGroups().flatMap(({ children }) => {
    const stages = children.filter((child) => child.isStage);
    if (!stages.length) return [];
    const [start, end] = [children.indexOf(stages[0]), children.indexOf(stages.at(-1)) + 1];
    return [
      ...children.slice(0, start).map((from) => ({ from, to: stages[0] })),
      ...stages.slice(1).map((to, place) => ({ from: stages[place], to })),
      ...children.slice(end).map((to) => ({ from: stages.at(-1), to })),
    ].map((link) => ({ ...link, ordering: true }));
  });
}

/** The tensors that a node makes for others. */
function results(node) {
  if (!node.children) return node.makes;
  const [first, last] = [node.members[0].id, node.members.at(-1).id];
  const leaves = (tensor) => [...tensor.consumers].some((item) => item.id < first || item.id > last);
  return (node.results ??= node.members.flatMap((item) => item.makes).filter(leaves));
}
