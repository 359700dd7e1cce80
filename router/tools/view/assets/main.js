// The page's state, and what changes it.

const READABLE = 0.8; // The smallest scale that the page picks by itself.
const MAX_UNFOLDED = 600; // "Unfold" stops at this many boxes, which still take only a moment to lay out.

byId("plot").hidden = !points.length;

const camera = new Camera(byId("canvas"), byId("scene"));
const state = { routes: [], colouring: [...colourings.keys()].at(-1), chosen: null, found: null };
const actions = { choose: follow, find };
const plot = points.length ? new ErrorPlot(byId("errors"), byId("readout"), points, choose) : null;

const show = (id, content) => byId(id).replaceChildren(...content.flat(2).filter(Boolean));

function redraw() {
  const { legend, paint } = colourings.get(state.colouring)(boxesIn(root));
  draw(state.routes, paint, press);
  highlight(state.routes, state.chosen, state.found);
  show("legend", legend);
  for (const button of byId("colourings").children) {
    button.setAttribute("aria-pressed", button.textContent === state.colouring);
  }
}

function rearrange() {
  state.routes = layOut();
  redraw();
  byId("unfold").disabled = unfoldable().length === 0;
}

/** The visible folded groups, as many as fit. */
function unfoldable() {
  const boxes = boxesIn(root);
  let count = boxes.length;
  return boxes.filter((box) => box.children && (count += box.children.length - 1) <= MAX_UNFOLDED);
}

/** An op goes by its number. Anything else goes by its place in the page. */
const addressOf = (node) => (!node ? "" : node.kind === "op" ? `#${node.index}` : `#${node.kind}-${node.id}`);

function select(node) {
  state.chosen = node;
  if (location.hash !== addressOf(node)) location.hash = addressOf(node);
  plot?.mark(node);
  show("trail", node ? trail(node, choose) : []);
  for (const row of byId("results").querySelectorAll(".row")) row.ariaCurrent = Number(row.dataset.id) === node?.id;
  byId("results").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  highlight(state.routes, node, state.found);
  show("details", detailsPanel(node, actions));
  byId("details").scrollTop = 0;
  document.body.classList.toggle("detailed", Boolean(node));
}

function press(node, event) {
  event.stopPropagation();
  if (event.type === "click" && camera.dragged) return;
  if (node.children) {
    node.open = !node.open;
    camera.holding(node, rearrange);
    if (node.open) camera.span(node);
    if (event.type === "keydown") node.element.focus({ preventScroll: true });
  }
  select(node);
}

/** Goes to `item`, wherever it is folded away. */
function choose(item) {
  const box = shownAs(item);
  if (box !== item) {
    for (const group of ancestors(item)) group.open = true;
    camera.holding(box, rearrange);
  }
  select(item);
  camera.reveal(item);
}

/** Goes to `node` and moves the focus to its panel, from where Tab reaches its producers. */
function follow(node) {
  if (!node) return;
  choose(node);
  byId("details").querySelector("h2").focus({ preventScroll: true });
}

function find(query) {
  byId("search").value = query;
  const found = query.trim() ? search(query.trim()) : null;
  state.found = found && new Set(found);
  byId("results").hidden = !found;
  byId("summary").hidden = Boolean(found);
  show("results", found ? resultsPanel(found, { choose }) : []);
  highlight(state.routes, state.chosen, state.found);
}

function nextResult(step) {
  const found = [...(state.found ?? [])];
  const place = found.indexOf(state.chosen);
  if (found.length === 1) follow(found[0]);
  else if (found.length) choose(found.at(place < 0 ? Math.min(step, 0) : (place + step) % found.length));
}

const addressed = () => nodes.find((node) => node !== root && addressOf(node) === location.hash);

function followAddress() {
  if (location.hash === addressOf(state.chosen)) return;
  if (!addressed()) history.replaceState(null, "", location.href.split("#")[0]);
  if (addressed()) follow(addressed());
  else select(null);
}

function refit() {
  rearrange();
  camera.fit(root, READABLE);
  if (items.length) camera.reveal(shownAs(items[0]));
}

const buttons = {
  fit: () => camera.fit(root),
  "zoom-in": () => camera.zoom(1.25),
  "zoom-out": () => camera.zoom(0.8),
  fold() {
    foldAll();
    refit();
  },
  unfold() {
    for (const group of unfoldable()) group.open = true;
    refit();
  },
  theme() {
    const { style } = document.documentElement;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  },
};

const producer = ({ reads = [] }) => reads.find(({ tensor }) => tensor.producer)?.tensor.producer;
const consumer = (node) => results(node).flatMap((tensor) => [...tensor.consumers])[0];

const keys = {
  p: () => state.chosen && follow(producer(state.chosen)),
  c: () => state.chosen && follow(consumer(state.chosen)),
  j: () => follow(ops[state.chosen?.kind === "op" ? state.chosen.index + 1 : (state.chosen?.ops[0]?.index ?? 0)]),
  k: () => follow(ops[state.chosen?.ops[0]?.index - 1]),
  "/": () => byId("search").select(),
  "+": buttons["zoom-in"],
  "=": buttons["zoom-in"],
  "-": buttons["zoom-out"],
  0: buttons.fit,
  ArrowUp: () => camera.pan(0, 80),
  ArrowDown: () => camera.pan(0, -80),
  ArrowLeft: () => camera.pan(80, 0),
  ArrowRight: () => camera.pan(-80, 0),
};

function onKey(event) {
  if (event.key === "Escape") {
    find("");
    select(null);
    byId("search").blur();
  } else if (event.target === byId("search")) {
    if (event.key === "Enter") nextResult(event.shiftKey ? -1 : 1);
  } else if (Object.hasOwn(keys, event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    keys[event.key]();
  }
}

function colourBy(name) {
  state.colouring = name;
  redraw();
}

for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);
byId("search").addEventListener("input", (event) => find(event.target.value));
byId("canvas").addEventListener("click", () => camera.dragged || select(null));
byId("scene").addEventListener("keyup", (event) => {
  if (event.key === "Tab") camera.reveal(nodes.find((node) => node.element === event.target));
});
addEventListener("keydown", onKey);
addEventListener("hashchange", followAddress);

show("colourings", [...colourings.keys()].map((name) => html("button", { onclick: () => colourBy(name) }, name)));
byId("colourings").hidden = colourings.size === 1;
show("summary", summaryPanel(actions));
show("series", plotLegend());
buttons.fold();
byId("waiting").remove();

// The page opens on what the address names, or else on the first fault. Back then leaves the page.
const opening = addressed() ?? findings[0] ?? withNaN[0];
history.replaceState(null, "", location.href.split("#")[0] + addressOf(opening));
if (opening) follow(opening);
else select(null);
