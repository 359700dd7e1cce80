// The picture: a frame for each open group, then the links, then the boxes.

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  ruler.font = getComputedStyle(document.documentElement).getPropertyValue(`--${font}`);
  return ruler.measureText(text).width;
}

/** `text` in the font `font` of the style sheet, truncated to `width`. */
function label(text, font, width, attributes) {
  let kept = [...text].slice(0, 200);
  const shown = () => (kept.join("") === text ? text : `${kept.join("")}…`);
  for (let over; kept.length && (over = textWidth(shown(), font) / width) > 1; ) {
    kept = kept.slice(0, Math.min(kept.length - 1, Math.ceil(kept.length / over)));
  }
  return svg("text", { class: font, ...attributes }, shown());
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

function typeOf(node) {
  const carried = node.kind === "output" ? [node.reads[0].tensor] : results(node);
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
  let start = 12;
  return pressable(
    node,
    { class: `box ${node.kind}${differs ? " differs" : ""}`, "--colour": colour, "--tint": tint && percent(tint) },
    press,
    node.children && svg("rect", { class: "stack", x: 5, y: 4, width: width - 10, height, rx: radius }),
    svg("rect", { class: "face", width, height, rx: radius }),
    node.children && svg("path", { class: "chevron", d: "M14 10.5l4 4-4 4" }),
    label(node.name, "name", width - indent - 12 - badgeWidth, { x: indent, y: 19 }),
    badgeText,
    label(typeOf(node), "type", width - 30 - textWidth(note, "note"), { x: 12, y: 35 }),
    label(note, "note", width, { x: width - 12, y: 35 }),
    shares.map(([part, share]) => {
      const length = share * (width - 24);
      start += length;
      return svg("rect", { class: "share", x: start - length, y: height - 5, width: length, height: 2.5, "--colour": part });
    }),
  );
}

const drawFrame = ({ x, y, width, height }) => svg("rect", { class: "frame", x, y, width, height, rx: 11 });

const drawHeading = (group, press) =>
  pressable(
    group,
    { class: "heading" },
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
  link.element = svg("path", { class: link.direct ? "link direct" : "link", d: `M${link.points[0]}${steps.join("")}` });
  return link.element;
}

function draw(routes, paint, press) {
  const frames = groups.filter((group) => group !== root && group.open && shownAs(group) === group);
  byId("scene").replaceChildren(
    svg("g", {}, frames.map(drawFrame)),
    svg("g", {}, routes.map(drawLink)),
    svg("g", {}, frames.map((group) => drawHeading(group, press))),
    svg("g", {}, boxesIn(root).map((box) => drawBox(box, paint, press))),
  );
}

/** Marks the chosen node and its links, and dims the boxes in which a search found nothing. */
function highlight(routes, chosen, found) {
  const marked = chosen && shownAs(chosen);
  for (const element of byId("scene").querySelectorAll(".chosen")) element.classList.remove("chosen");
  marked?.element.classList.add("chosen");
  for (const { from, to, element } of routes) {
    if (from !== marked && to !== marked) continue;
    element.classList.add("chosen");
    element.parentNode.append(element);
  }
  for (const box of boxesIn(root)) {
    box.element.classList.toggle("dim", Boolean(found) && !box.members.some((item) => found.has(item)));
  }
}
