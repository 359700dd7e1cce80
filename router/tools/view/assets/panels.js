// The text beside the picture: the summary, the results of a search, and the details of the chosen node.

const MAX_LISTED = 100;
const MAX_ADDED = 500;

const section = (title, ...content) =>
  content.flat().some(Boolean) ? html("section", {}, html("h3", {}, title), ...content) : null;

const pairs = (rows) =>
  rows.length > 0 && html("dl", {}, rows.filter((row) => row?.[1]).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

/** The first entries of `list`, and a button that adds more. */
function limited(list, show, limit = MAX_LISTED) {
  const rest = list.slice(limit);
  function onclick({ currentTarget }) {
    const added = limited(rest, show, MAX_ADDED);
    currentTarget.replaceWith(...added);
    (added[0].querySelector("button") ?? added[0]).focus({ preventScroll: true });
  }
  const more = rest.length ? [html("button", { class: "row more", onclick }, `and ${whole(rest.length)} more`)] : [];
  return [...list.slice(0, limit).map((entry) => show(entry)), ...more];
}

/** One line, which loses its start if it is too long: the end of a path tells it from its neighbours. */
const clipped = (tag, text, attributes = {}) => html(tag, { title: text, ...attributes }, html("bdi", {}, text));

/** A row that leads to `item`. */
function itemRow(item, choose, figure = item.kind === "op" ? `#${item.index}` : item.kind) {
  const when = [hasSteps && item.step && `step ${item.step}`, item.backward && "backward"].filter(Boolean).join(", ");
  return html(
    "button",
    { class: "row", "data-id": item.id, onclick: () => choose(item) },
    clipped("b", item.name),
    html("span", { class: item.backward ? "when backward" : "when" }, when),
    html("span", { class: "figure" }, figure),
    item.scope && clipped("span", item.scope, { class: "where" }),
  );
}

/** The FLOPs of an op with named sizes are text, which cannot be added up. */
const hasFlops = (list) => list.every((op) => typeof op.flops === "number");
const flopsOf = (list) => sum(list, (op) => op.flops);

/** For each name among `list`, its count and its share of the time if that is known, or else of the FLOPs, or of the ops. */
function totals(list, find) {
  const [unit, cost] = data.seconds ? ["time", secondsOf] : hasFlops(list) ? ["FLOPs", flopsOf] : ["count", (some) => some.length];
  const all = cost(list) || 1;
  const rows = [...grouped(list, (op) => op.name)].map(([name, some]) => [name, some.length, cost(some) / all]);
  return section(
    `Ops, by ${unit}`,
    rows.sort((a, b) => b[2] - a[2] || b[1] - a[1]).map(([name, count, share]) =>
      html(
        "button",
        { class: "row total", "--share": percent(share), onclick: () => find(`${name}(`) },
        clipped("b", name),
        html("span", { class: "when" }, `×${whole(count)}`),
        html("span", { class: "figure" }, percent(share)),
      ),
    ),
  );
}

function comparisonSection(choose) {
  const { verdict, notes } = data.comparison;
  const errorRow = (op) => itemRow(op, choose, op.error === null ? "differs" : formatError(op.error));
  return section(
    "Comparison",
    html("p", { class: data.comparison.ok ? "verdict" : "verdict differs" }, wrapping(verdict)),
    notes.map((note) => html("p", { class: "quiet" }, note)),
    limited(findings, errorRow, 4),
  );
}

function summaryPanel({ choose, find }) {
  const some = (list, figure = () => undefined) => limited(list, (item) => itemRow(item, choose, figure(item)), 8);
  const ends = (kind, state) => some(items.filter((item) => item.kind === kind && item.state === state), typeOf);
  const slowest = ops.filter((op) => op.seconds).sort((a, b) => b.seconds - a.seconds).slice(0, 5);
  return [
    html("div", { class: "facts" }, data.facts.map(([name, value]) => html("div", {}, html("b", {}, value), name))),
    data.comparison && comparisonSection(choose),
    data.values && section("Values", html("p", { class: "quiet" }, data.values.description)),
    section("Results with a NaN", some(withNaN)),
    section("Stand-ins", some(ops.filter((op) => op.standIn))),
    section("Inputs", ends("input")),
    section("Outputs", ends("output")),
    section("Named sizes", limited(data.sizes, (line) => html("div", {}, html("code", {}, line)), 8)),
    section("State", ends("input", true)),
    section(`Slowest, of ${formatSeconds(secondsOf(ops))} in all`, slowest.map((op) => itemRow(op, choose, formatSeconds(op.seconds)))),
    totals(ops, find),
  ];
}

const resultsPanel = (found, { choose }) => [
  html("h3", {}, counted(found.length, "result")),
  limited(found, (item) => itemRow(item, choose)),
];

function valueCard(value) {
  const { low, high, mean, nan, infinite, source } = value;
  return html(
    "div",
    { class: "value" },
    low < high && histogram(value),
    pairs([
      low !== null && ["range", [...new Set([low, high])].map(formatValue).join(" to ")],
      low < high && ["mean", formatValue(mean)],
      ["NaN", html("span", { class: nan ? "differs" : null }, whole(nan))],
      infinite > 0 && ["infinite", whole(infinite)],
      ["origin", source],
    ]),
  );
}

/** A tensor, and under it the items at its other end. */
const tensorCard = (tensor, field, others, choose, value = tensor.value) =>
  html(
    "div",
    { class: "tensor" },
    html("div", {}, field && html("span", { class: "quiet" }, field), html("code", {}, tensor.name)),
    html("div", { class: "quiet" }, html("code", {}, tensor.type), `${tensor.producer ? "" : "constant, "}${tensor.size}`),
    tensor.label && html("p", { class: "quiet" }, tensor.label),
    value && valueCard(value),
    limited(others, (item) => itemRow(item, choose), 20),
  );

function measures(node) {
  const list = node.ops;
  const seconds = secondsOf(list);
  const error = ["error", errorOf(list) < 0 ? "not compared" : formatError(errorOf(list))];
  return [
    ["FLOPs", hasFlops(list) ? formatCount(flopsOf(list)) : list.length === 1 ? list[0].flops : "varies"],
    data.routing && ["runner", [...new Set(list.map((op) => op.route.runner))].join(", ")],
    seconds > 0 && ["time", `${formatSeconds(seconds)}, ${percent(seconds / secondsOf(ops))} of all`],
    ...(node.point ? [["against", node.point.against], ...errorRows(node.point)] : [data.errors && error]),
  ];
}

/** The groups around `node`, whose headings may be far out of sight. */
const trail = (node, choose) =>
  ancestors(node).reverse().slice(1).map((group, depth) => [
    depth > 0 && "›",
    html("button", { class: group.kind === "pass" && group.backward ? "backward" : null, onclick: () => choose(group) }, group.name),
  ]);

function detailsPanel(node, { choose, find }) {
  if (!node) return helpPanel();
  // The value of an op's only result is shown ahead of its inputs, which may be many.
  const value = node.makes?.length === 1 && node.makes[0].value;
  const made = limited(results(node), (tensor) => tensorCard(tensor, "", [...tensor.consumers], choose, !value && tensor.value), 20);
  const kind = node.kind === "op" ? `op #${node.index}` : node.children ? counted(node.members.length, node.members[0].kind) : node.kind;
  const heading = html("h2", { tabindex: -1 }, node.name, html("small", {}, kind));
  if (node.children) {
    return [heading, node.ops.length > 0 && pairs(measures(node)), totals(node.ops, find), section("Outputs", made)];
  }
  const read = ({ field, tensor }) => tensorCard(tensor, field, tensor.producer ? [tensor.producer] : [], choose);
  const pass = ancestors(node).find((group) => group.kind === "pass");
  const origin = [["source", node.place], ["scope", node.scope && wrapping(node.scope)], ["step", node.step && String(node.step)], ["pass", pass?.name]];
  const route = [["why there", node.route?.why], ["moved in", node.route?.moved]];
  return [
    heading,
    node.differs && html("p", { class: "alarm" }, node.differs),
    node.standIn && html("p", { class: "notice" }, "A stand-in: a replay does not run this op, and gives the results that PyTorch computed."),
    node.kind === "op" && [html("pre", {}, `${node.makes.map((tensor) => tensor.name).join(", ")} = ${node.call}`), pairs([...origin, ...measures(node), ...route])],
    section("Result", value && valueCard(value)),
    section("Options", pairs(node.options ?? [])),
    section("Inputs and their producers", limited(node.reads, read, 20)),
    section("Outputs and their consumers", made),
  ];
}

const helpPanel = () => [
  html("p", { class: "quiet" }, "Choose an op to see its options, shapes and source line."),
  section(
    "Controls",
    pairs([
      ["click a group", "unfold or fold it"],
      ["drag, scroll", "pan"],
      ["Ctrl + scroll", "zoom"],
      ["+  −  0", "zoom in, out, to fit"],
      ["/", "search"],
      ["Enter", "next result"],
      ["p, c", "producer, consumer"],
      ["j, k", "next op, previous op"],
      ["Esc", "clear"],
    ]),
  ),
];
