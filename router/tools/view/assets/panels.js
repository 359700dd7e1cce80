// The text beside the picture: the summary, the results of a search, and the details of the chosen node.

const MAX_LISTED = 100;

const section = (title, ...content) =>
  content.flat().some(Boolean) ? html("section", {}, html("h3", {}, title), ...content) : null;

const pairs = (rows) =>
  rows.length > 0 && html("dl", {}, rows.filter((row) => row?.[1]).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

function limited(list, show, limit = MAX_LISTED) {
  const rest = list.length - limit;
  return [...list.slice(0, limit).map(show), rest > 0 && html("p", { class: "quiet" }, `and ${whole(rest)} more`)];
}

/** A row that leads to `item`. */
const itemRow = (item, choose, figure = item.kind === "op" ? `#${item.index}` : item.kind) =>
  html(
    "button",
    { class: "row", onclick: () => choose(item) },
    html("b", {}, item.name),
    html("span", { class: "where" }, item.scope),
    html("span", { class: "figure" }, figure),
  );

/** For each name among `list`, its count and its share of the time if that is known, or else of the FLOPs. */
function totals(list, find) {
  const cost = data.seconds ? secondsOf : (some) => sum(some, (op) => op.flops);
  const all = cost(list) || 1;
  const rows = [...grouped(list, (op) => op.name)].map(([name, some]) => [name, some.length, cost(some) / all]);
  return section(
    data.seconds ? "Ops, by time" : "Ops, by FLOPs",
    rows.sort((a, b) => b[2] - a[2] || b[1] - a[1]).map(([name, count, share]) =>
      html(
        "button",
        { class: "row total", "--share": percent(share), onclick: () => find(`${name}(`) },
        html("b", {}, name),
        html("span", { class: "where" }, `×${whole(count)}`),
        html("span", { class: "figure" }, percent(share)),
      ),
    ),
  );
}

function summaryPanel({ choose, find }) {
  const ends = (kind) =>
    limited(items.filter((item) => item.kind === kind), (item) => itemRow(item, choose, typeOf(item)), 8);
  const slowest = ops.filter((op) => op.seconds).sort((a, b) => b.seconds - a.seconds).slice(0, 5);
  const errorRow = (op) => itemRow(op, choose, op.error === null ? "differs" : formatError(op.error));
  const compared = ops.filter((op) => op.error !== null).length;
  const agreement = html("p", { class: "quiet" }, `None, with ${whole(compared)} of ${counted(ops.length, "op")} compared.`);
  return [
    html("div", { class: "facts" }, data.facts.map(([name, value]) => html("div", {}, html("b", {}, value), name))),
    data.errors && section("Past tolerance", findings.length ? limited(findings, errorRow, 8) : agreement),
    section("Inputs", ends("input")),
    section("Outputs", ends("output")),
    section(`Slowest, of ${formatSeconds(secondsOf(ops))} in all`, slowest.map((op) => itemRow(op, choose, formatSeconds(op.seconds)))),
    totals(ops, find),
  ];
}

const resultsPanel = (found, { choose }) => [
  html("h3", {}, counted(found.length, "result")),
  limited(found, (item) => itemRow(item, choose)),
];

/** A tensor, and under it the items at its other end. */
const tensorCard = (tensor, field, others, choose) =>
  html(
    "div",
    { class: "tensor" },
    html("div", {}, field && html("span", { class: "quiet" }, field), html("code", {}, tensor.name)),
    html("div", { class: "quiet" }, html("code", {}, tensor.type), `${tensor.producer ? "" : "constant, "}${tensor.size}`),
    limited(others, (item) => itemRow(item, choose), 20),
  );

function measures(list) {
  const seconds = secondsOf(list);
  return [
    ["FLOPs", formatCount(sum(list, (op) => op.flops))],
    data.routing && ["runner", [...new Set(list.map((op) => op.route.runner))].join(", ")],
    seconds > 0 && ["time", `${formatSeconds(seconds)}, ${percent(seconds / secondsOf(ops))} of all`],
    data.errors && ["error", errorOf(list) < 0 ? "not compared" : formatError(errorOf(list))],
  ];
}

function detailsPanel(node, { choose, find }) {
  if (!node) return helpPanel();
  const made = limited(results(node), (tensor) => tensorCard(tensor, "", [...tensor.consumers], choose));
  const kind = node.kind === "op" ? `op #${node.index}` : node.children ? counted(node.members.length, node.members[0].kind) : node.kind;
  const heading = html("h2", {}, node.name, html("small", {}, kind));
  if (node.children) {
    return [heading, node.ops.length > 0 && pairs(measures(node.ops)), totals(node.ops, find), section("Outputs", made)];
  }
  const read = ({ field, tensor }) => tensorCard(tensor, field, tensor.producer ? [tensor.producer] : [], choose);
  const origin = [["source", node.place], ["scope", node.scope]];
  const route = [["why there", node.route?.why], ["moved in", node.route?.moved]];
  return [
    heading,
    node.differs && html("p", { class: "alarm" }, node.differs),
    node.kind === "op" && [html("pre", {}, node.call), pairs([...origin, ...measures(node.ops), ...route])],
    section("Options", pairs(node.options ?? [])),
    section("Inputs and their producers", limited(node.reads, read)),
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
      ["Esc", "clear"],
    ]),
  ),
];
