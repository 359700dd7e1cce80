// The ways to colour the graph. Given the visible boxes, each returns a legend, and `paint`, which gives a list of ops
// its colour, the strength of its tint, a badge and, for ops of several colours, their shares.

const hue = (number) => `var(--hue-${number % 6})`;
const heat = (level) => ({
  colour: `color-mix(in oklab, var(--hot) ${Math.round(100 * level)}%, var(--warm))`,
  tint: 0.04 + 0.4 * level,
});
const swatch = (colour, name) => html("span", { class: "key" }, html("i", { "--colour": colour }), name);
const edged = (name) => html("span", { class: "key" }, html("i", { class: "differs" }), name);
const ramp = (low, high) => html("span", { class: "key" }, low, html("i", { class: "ramp" }), high);

const FAMILIES = [
  ["conv, matmul", /conv|linear|attention/],
  ["elementwise", /elementwise|activation|arithmetic|logic/],
  ["normalisation", /norm/],
  ["pooling, reduction", /pool|reduction/],
  ["other", /(?:)/],
];

function byCategory(category, colours, badge) {
  const present = new Set(ops.map(category));
  const legend = () => [...colours].filter(([name]) => present.has(name)).map(([name, colour]) => swatch(colour, name));
  function paint(list) {
    const members = grouped(list, category);
    const names = [...colours.keys()].filter((name) => members.has(name));
    if (names.length === 1) return { colour: colours.get(names[0]), tint: 0.1, badge: badge(names) };
    return { shares: names.map((name) => [colours.get(name), members.get(name).length / list.length]), badge: badge(names) };
  }
  return () => ({ legend: legend(), paint });
}

function byKind() {
  const colours = new Map(FAMILIES.map(([name], number) => [name, name === "other" ? "var(--faint)" : hue(number)]));
  for (const op of ops) op.category = FAMILIES.find(([, pattern]) => pattern.test(op.family))[0];
  return byCategory((op) => op.category, colours, () => "");
}

function byRunner() {
  const runner = (op) => op.route.runner;
  const colours = new Map([...new Set(ops.map(runner))].map((name, number) => [name, hue(number)]));
  return byCategory(runner, colours, (names) => (names.length === 1 ? names[0] : `${names.length} runners`));
}

const secondsOf = (list) => sum(list, (op) => op.seconds ?? 0);
const errorOf = (list) => largest(list, (op) => op.error ?? -Infinity);

function byTime(boxes) {
  const most = Math.max(largest(boxes, (box) => secondsOf(box.ops)), 0);
  function paint(list) {
    if (list.every((op) => op.seconds === null)) return { badge: "not run" };
    return { ...heat(most ? secondsOf(list) / most : 0), badge: formatSeconds(secondsOf(list)) };
  }
  return { legend: [ramp("0", formatSeconds(most))], paint };
}

/** The powers of ten at the ends of the ramp. Between two streams, it starts from the error that rounding makes. */
function errorRange() {
  const limits = points.map((point) => point.limit).filter((limit) => limit > 0 && limit < Infinity).sort((a, b) => a - b);
  if (!limits.length) return [-8, -1];
  const low = Math.floor(Math.log10(limits[limits.length >> 3]));
  return [low, low + 2];
}

function byError() {
  const [low, high] = errorRange();
  function paint(list) {
    const error = errorOf(list);
    const badge = error < 0 ? "" : formatError(error);
    if (list.some((op) => op.differs)) return { ...heat(1), badge: error < 0 ? "differs" : badge, differs: true };
    if (error <= 0) return { badge };
    return { ...heat(clamp((Math.log10(error) - low) / (high - low), 0, 1)), badge };
  }
  return { legend: [ramp(`1e${low}`, `1e${high}`), edged("past tolerance")], paint };
}

function byMagnitude() {
  const magnitude = ({ value }) => (value?.low == null ? -Infinity : Math.max(-value.low, value.high));
  function paint(list) {
    if (list.some(hasNaN)) return { ...heat(1), badge: "NaN", differs: true };
    const most = largest(list, (op) => largest(op.makes, magnitude));
    return most < 0 ? {} : { ...heat(clamp(Math.log10(most) / 5, 0, 1)), badge: formatValue(most) };
  }
  return { legend: [ramp("1", "1e5"), edged("NaN")], paint };
}

const colourings = new Map([["Kind", byKind()]]);
if (data.routing) colourings.set("Runner", byRunner());
if (data.seconds) colourings.set("Time", byTime);
if (data.values) colourings.set("Magnitude", byMagnitude);
if (data.errors) colourings.set("Error", byError);
