// The graph. A node is an item (an input, an op or an output) or a group of consecutive items, which is open or folded.

const data = JSON.parse(byId("data").textContent);
const tensors = data.tensors.map(([name, type, size]) => ({ name, type, size, producer: null, consumers: new Set() }));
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
  op.error = data.errors?.[index] == null ? null : Number(data.errors[index]);
});
const findings = (data.findings ?? []).map(([index, differs]) => Object.assign(ops[index], { differs }));

function adopt(entry, parent) {
  if (typeof entry === "number") return Object.assign(items[entry], { parent });
  const group = { kind: entry.name ? "scope" : "run", parent, open: !parent };
  group.id = groups.push(group);
  group.children = entry.children.map((child) => adopt(child, group));
  group.members = group.children.flatMap((child) => child.members);
  group.ops = group.members.filter((item) => item.kind === "op");
  group.name = parent ? entry.name || runName(group.members) : "";
  return group;
}

function runName(members) {
  const [first, last] = [members[0], members.at(-1)];
  return first.kind === "op" ? `ops ${whole(first.index)}–${whole(last.index)}` : `${first.name} …`;
}

const root = adopt({ children: data.outline }, null);
items.forEach((item, place) => (item.id = groups.length + 1 + place));

/** The groups around `node`, from the innermost to the root. */
function ancestors(node) {
  const found = [];
  for (let group = node.parent; group; group = group.parent) found.push(group);
  return found;
}

/** The box that stands for `node`: itself, or the outermost folded group around it. */
const shownAs = (node) => ancestors(node).findLast((group) => !group.open) ?? node;

const boxesIn = (group) => group.children.flatMap((child) => (child.open ? boxesIn(child) : [child]));

/** Folds everything, except a group that holds every op, which would be the only box. */
function foldAll() {
  for (const group of groups) group.open = group === root || (ops.length > 0 && group.ops.length === ops.length);
}

/** One link for each pair of boxes between which any tensor passes. */
function links() {
  const boxes = boxesIn(root);
  const boxOf = new Map(boxes.flatMap((box) => box.members.map((item) => [item, box])));
  return boxes.flatMap((to) => {
    const sources = to.members.flatMap((item) => item.reads.map(({ tensor }) => boxOf.get(tensor.producer)));
    return [...new Set(sources)].filter((from) => from && from !== to).map((from) => ({ from, to }));
  });
}

/** The tensors that a node makes for others. */
function results(node) {
  if (!node.children) return node.makes;
  const [first, last] = [node.members[0].id, node.members.at(-1).id];
  const leaves = (tensor) => [...tensor.consumers].some((item) => item.id < first || item.id > last);
  return (node.results ??= node.members.flatMap((item) => item.makes).filter(leaves));
}

/** The items that hold every word of `query`. "#12" finds the op with that index, and "relu(" no leaky_relu. */
function search(query) {
  if (/^#\d+$/.test(query)) return ops.filter((op) => op.index === Number(query.slice(1)));
  const words = query.toLowerCase().split(/\s+/);
  return items.filter((item) => {
    const made = item.makes.map((tensor) => `${tensor.name} ${tensor.type}`);
    item.text ??= [item.call ?? item.name, item.scope, item.place, item.route?.runner, ...made].join(" ").toLowerCase();
    return words.every((word) => (word.endsWith("(") ? item.text.startsWith(word) : item.text.includes(word)));
  });
}
