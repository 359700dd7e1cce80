// Finding items by their words.

/** A module's path as PyTorch spells it, "layers[0].mlp" or "layers.0.mlp", in the spelling of a scope. */
const asScope = (word) => word.replace(/\[(\d+)\]/g, ".$1").replaceAll(".", "/");

function indexed(item) {
  const made = item.makes.flatMap((tensor) => [tensor.name, tensor.type, tensor.label, tensor.value?.nan && "NaN"]);
  const marks = [item.place, item.route?.runner, item.backward && "backward", item.standIn && "stand-in"];
  return {
    names: [item.name, ...item.makes.map((tensor) => tensor.name)].map((name) => name.toLowerCase()),
    scope: `/${asScope(item.scope ?? "")}/`.toLowerCase(),
    text: [item.call ?? item.name, item.scope, ...marks, ...made].filter(Boolean).join(" ").toLowerCase(),
  };
}

/** A function that says how well an item matches `word`: 0 is best, and Infinity is not at all. */
function matcher(word) {
  const [, mark, number] = /^(#|step\s+)(\d+)$/.exec(word) ?? [];
  if (mark) return (item) => ((mark === "#" ? item.index : item.step) === Number(number) ? 0 : Infinity);
  const path = asScope(word);
  return (item) => {
    const { names, scope, text } = (item.words ??= indexed(item));
    if (word.endsWith("(")) return text.startsWith(word) ? 0 : Infinity; // "relu(" finds no leaky_relu.
    if (names.includes(word)) return 0;
    if (item.kind === "op" && names[0].includes(word)) return 1;
    if (scope.includes(`/${path}/`)) return 2;
    return text.includes(word) || (item.scope && scope.includes(path)) ? 3 : Infinity;
  };
}

/** The items that match every word of `query`, best first, and otherwise in the stream's order. */
function search(query) {
  const matchers = query.toLowerCase().match(/step\s+\d+\b|\S+/g).map(matcher);
  const ranked = items.map((item) => [sum(matchers, (rank) => rank(item)), item]);
  return ranked.filter(([rank]) => rank < Infinity).sort((a, b) => a[0] - b[0]).map(([, item]) => item);
}
