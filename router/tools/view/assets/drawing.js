// The picture: a frame for each open group, then the links, then the boxes.

const ruler = document.createElement("canvas").getContext("2d");
const fonts = {};

function textWidth(text, font) {
  ruler.font = fonts[font] ??= getComputedStyle(document.documentElement).getPropertyValue(`--${font}`);
  return ruler.measureText(text).width;
}

/** `text` in the font `font` of the style sheet. It loses as much of its middle as it must to fit in `width`. */
function label(text, font, width, attributes) {
  const characters = [...text];
  let kept = Math.min(characters.length, 200);
  function shown() {
    if (kept === characters.length) return text;
    const start = Math.floor(kept / 3);
    return [...characters.slice(0, start), "…", ...characters.slice(characters.length - kept + start)].join("");
  }
  for (let over; kept && (over = textWidth(shown(), font) / width) > 1; ) kept = Math.min(kept - 1, Math.ceil(kept / over));
  return svg("text", { class: font, ...attributes }, shown());
}

const classes = (...names) => names.filter(Boolean).join(" ");

/** A word on the top edge of a box. */
function tag(text, right) {
  const width = textWidth(text, "tag") + 10;
  const x = right - width;
  return svg("g", { class: `tag ${text}` }, svg("rect", { x, y: -7, width, height: 13, rx: 6.5 }), svg("text", { x: x + 5, y: 2.7 }, text));
}

/** A node's element, which acts on a click or on Enter. */
function pressable(node, attributes, press, ...children) {
  const onkeydown = (event) => event.key === "Enter" && press(node, event);
  const place = { transform: `translate(${node.x} ${node.y})`, tabindex: 0, role: "button", "aria-label": node.name };
  const listeners = { onclick: (event) => press(node, event), onkeydown };
  const state = { "aria-expanded": node.open, "data-index": node.index };
  node.element = svg("g", { ...place, ...listeners, ...state, ...attributes }, svg("title", {}, node.call ?? node.name), children);
  return node.element;
}

/** What a box hands on. What it only saves for another stage is left out. */
function typeOf(node) {
  const all = node.kind === "output" ? [node.reads[0].tensor] : results(node);
  const near = all.filter((tensor) => [...tensor.consumers].some((item) => item.stage === node.stage));
  const carried = near.length && node.children ? near : all;
  return carried.length > 2 ? counted(carried.length, "tensor") : carried.map((tensor) => tensor.type).join(", ");
}

function drawBox(node, paint, press) {
  const { width, height } = node;
  const { colour, tint, shares = [], badge, differs } = node.ops.length ? paint(node.ops) : {};
  const size = node.children ? counted(node.members.length, node.members[0].kind) : "";
  const note = size || (node.kind === "op" ? `#${node.index}` : node.kind);
  const indent = node.children ? 26 : 12;
  const radius = node.ops.length || node.children ? 7 : 18;
  const badgeText = badge ? label(badge, "badge", 84, { x: width - 12, y: 19 }) : null;
  const badgeWidth = badge ? textWidth(badgeText.textContent, "badge") + 8 : 0;
  const marks = [node.isStage && "stage", node.backward && "backward", node.standIn && "stand-in", differs && "differs"];
  let start = 12;
  return pressable(
    node,
    { class: classes("box", node.kind, ...marks), "--colour": colour, "--tint": tint && percent(tint) },
    press,
    node.children && svg("rect", { class: "stack", x: 5, y: 4, width: width - 10, height, rx: radius }),
    svg("rect", { class: "face", width, height, rx: radius }),
    node.children && svg("path", { class: "chevron", d: "M14 10.5l4 4-4 4" }),
    label(node.name, "name", width - indent - 12 - badgeWidth, { x: indent, y: 19 }),
    badgeText,
    node.backward && node.kind !== "pass" && tag("backward", width - 8),
    node.standIn && tag("stand-in", width - (node.backward ? 74 : 8)),
    label(node.isStage ? numbersOf(node.ops) : typeOf(node), "type", width - 30 - textWidth(note, "note"), { x: 12, y: 35 }),
    label(note, "note", width, { x: width - 12, y: 35 }),
    shares.map(([part, share]) => {
      const length = share * (width - 24);
      start += length;
      return svg("rect", { class: "share", x: start - length, y: height - 5, width: length, height: 2.5, "--colour": part });
    }),
  );
}

const drawFrame = ({ x, y, width, height, isStage, backward }) =>
  svg("rect", { class: classes("frame", isStage && "stage", backward && "backward"), x, y, width, height, rx: 11 });

const drawHeading = (group, press) =>
  pressable(
    group,
    { class: classes("heading", group.isStage && "stage", group.backward && "backward") },
    press,
    svg("rect", { width: group.width, height: FRAME.top - 6, rx: 11 }),
    svg("path", { class: "chevron", d: "M13 14l4 4 4-4" }),
    label(group.name, "name", group.width - 40, { x: 28, y: 20 }),
  );

function drawLink(link) {
  const steps = link.points.slice(1).map(([x, y], step) => {
    const [lastX, lastY] = link.points[step];
    const middle = (y + lastY) / 2;
    return x === lastX ? `V${y}` : `C${lastX} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  const names = classes("link", link.direct && "direct", link.ordering && "ordering", link.to.backward && "backward");
  link.element = svg("path", { class: names, d: `M${link.points[0]}${steps.join("")}` });
  return link.element;
}

/** A link that was not laid out. It swings out to the right of the boxes between its ends. */
function drawDistantLink({ from, to }) {
  const [start, end] = [[from.x + from.width, from.y + from.height / 2], [to.x + to.width + ARROW, to.y + to.height / 2]];
  const swing = Math.max(start[0], end[0]) + clamp((end[1] - start[1]) / 5, 40, 200);
  return svg("path", { class: "distant", d: `M${start}C${swing} ${start[1]} ${swing} ${end[1]} ${end}` });
}

function draw(routes, paint, press) {
  const frames = openGroups().slice(1);
  byId("scene").replaceChildren(
    svg("g", {}, frames.map(drawFrame)),
    svg("g", {}, routes.filter((link) => !link.distant).map(drawLink)),
    svg("g", { id: "distant" }),
    svg("g", {}, frames.map((group) => drawHeading(group, press))),
    svg("g", {}, boxesIn(root).map((box) => drawBox(box, paint, press))),
  );
}

/** Marks the chosen node and its links, and dims the boxes in which a search found nothing. */
function highlight(routes, chosen, found) {
  const marked = chosen && shownAs(chosen);
  for (const element of byId("scene").querySelectorAll(".chosen")) element.classList.remove("chosen");
  marked?.element.classList.add("chosen");
  const own = routes.filter(({ from, to }) => from === marked || to === marked);
  byId("distant").replaceChildren(...own.filter((link) => link.distant).map(drawDistantLink));
  for (const { element } of own.filter((link) => !link.distant && !link.ordering)) {
    element.classList.add("chosen");
    element.parentNode.append(element);
  }
  for (const box of boxesIn(root)) {
    box.element.classList.toggle("dim", Boolean(found) && !box.members.some((item) => found.has(item)));
  }
}
