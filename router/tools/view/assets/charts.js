// The histogram of a tensor's values, and the plot of error against depth.

function histogram({ counts, low, high }) {
  const most = Math.max(...counts);
  const edge = (bin) => formatValue(low * (1 - bin / counts.length) + high * (bin / counts.length));
  const bars = counts.map((count, bin) => {
    const height = count && Math.max(count / most, 0.05); // A lone outlier stays visible.
    return html("i", { "--height": percent(height), title: `${whole(count)} from ${edge(bin)} to ${edge(bin + 1)}` });
  });
  return html("div", { class: "histogram", role: "img", "aria-label": "Histogram" }, bars);
}

// Two streams hand their error on from op to op. Two runners get the same inputs for each op, so they have no error in.
const isInherited = points.some((point) => point.in !== null);
const SERIES = isInherited ? { in: "error in", out: "error out", limit: "limit" } : { out: "error" };
const MARGIN = { left: 50, right: 18, top: 10, bottom: 22 };
const MAX_DOTS = 400; // Of more points than this, the lines join the largest of each few, and there are no dots.

/** Draws `points` from left to right, on a log scale with a row for 0 below it and, if needed, one for ∞ above. */
class ErrorPlot {
  #marked = null;
  #cursor = svg("path", { class: "cursor" });

  constructor(canvas, readout, points, choose) {
    Object.assign(this, { canvas, readout, points });
    canvas.addEventListener("click", (event) => choose(this.#nearest(event).op));
    canvas.addEventListener("pointermove", (event) => this.#read(this.#nearest(event)));
    canvas.addEventListener("pointerleave", () => this.#read(this.#marked));
    canvas.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      event.stopPropagation();
      const next = points[clamp((this.#marked?.depth ?? -1) + step, 0, points.length - 1)];
      this.#marked = next;
      choose(next.op);
    });
    new ResizeObserver(() => this.#draw()).observe(canvas);
    this.#draw();
  }

  mark(op) {
    if (this.#marked?.op !== op) this.#marked = op?.point;
    this.#read(this.#marked);
  }

  #read(point) {
    this.#cursor.setAttribute("d", point ? `M${this.x(point)} ${MARGIN.top}V${this.y(0)}` : "");
    this.readout.textContent = point ? `#${point.op.index} ${point.op.name}: ${errorsOf(point)}` : "";
  }

  /** Height counts too, so that a spike among thousands of points can be hit. */
  #nearest({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const distance = (point) => Math.hypot(left + this.x(point) - clientX, (top + this.y(point.out) - clientY) / 4);
    const reach = (point) => distance(point) - (point.op.differs ? 2 : 0);
    return this.points.reduce((best, point) => (reach(point) < reach(best) ? point : best));
  }

  /** Sets the scales `x` and `y`, and returns the errors to label. */
  #scale(width, height) {
    const errors = this.points.flatMap((point) => [point.in, point.out, point.limit]);
    const powers = errors.filter((error) => error > 0 && error < Infinity).map(Math.log10);
    const high = powers.length ? Math.ceil(largest(powers, (power) => power)) : 0;
    const low = clamp(Math.floor(-largest(powers, (power) => -power)), high - 16, high - 1);
    const stride = Math.ceil((high - low) / 4);
    const infinite = errors.includes(Infinity);
    const [top, bottom] = [MARGIN.top + (infinite ? 16 : 0), height - MARGIN.bottom];
    const step = (width - MARGIN.left - MARGIN.right) / this.points.length;
    this.x = (point) => MARGIN.left + step * (point.depth + 0.5);
    this.y = (error) => {
      if (error === 0 || error === Infinity) return error ? MARGIN.top : bottom;
      return top + ((bottom - 16 - top) * (high - Math.max(Math.log10(error), low))) / (high - low);
    };
    const decades = Array.from({ length: Math.floor((high - low) / stride) + 1 }, (_, tick) => `1e${high - tick * stride}`);
    return [[0, "0"], ...decades.map((text) => [Number(text), text]), ...(infinite ? [[Infinity, "∞"]] : [])];
  }

  #draw() {
    const { points } = this;
    const { width, height } = this.canvas.getBoundingClientRect();
    const ticks = this.#scale(width, height);
    const { x, y } = this;
    const at = (point, series) => `${x(point).toFixed(1)} ${y(point[series]).toFixed(1)}`;
    const few = points.length > MAX_DOTS ? Math.ceil((2 * points.length) / MAX_DOTS) : 1;
    const stretches = [...grouped(points, (point) => Math.floor(point.depth / few)).values()];
    const peaks = (series) => stretches.map((some) => some.reduce((a, b) => (b[series] > a[series] ? b : a)));
    const line = (series) => svg("path", { class: `series ${series}`, d: `M${peaks(series).map((point) => at(point, series)).join("L")}` });
    const starts = hasSteps ? [...grouped(points, (point) => point.op.step).values()].map(([start]) => start) : [];
    const dots = (name, some) => svg("path", { class: name, d: some.map((point) => `M${at(point, "out")}h0`).join("") });
    const stride = Math.ceil(points.length / Math.max(Math.floor(width / 110), 1));
    const first = findings[0]?.point;
    const drawn = [
      ticks.map(([error, text]) => [
        svg("path", { class: "grid", d: `M${MARGIN.left} ${y(error)}H${width - MARGIN.right}` }),
        svg("text", { class: "note", x: MARGIN.left - 8, y: y(error) + 4 }, text),
      ]),
      points
        .filter((point) => point.depth % stride === 0)
        .map((point) => svg("text", { class: "note depth", x: x(point), y: height - 6 }, `#${point.op.index}`)),
      width / starts.length > 60 &&
        starts.map((start) => [
          svg("path", { class: "grid", d: `M${x(start)} ${MARGIN.top}V${y(0)}` }),
          svg("text", { class: "note step", x: x(start) + 4, y: MARGIN.top + 13 }, `step ${start.op.step ?? 0}`),
        ]),
      this.#cursor,
      isInherited && ["limit", "in", "out"].map(line),
      (points.length <= MAX_DOTS || !isInherited) && dots("dots", points),
      dots("dots blamed", points.filter((point) => point.blamed)),
      first && svg("circle", { class: "first", cx: x(first), cy: y(first.out), r: 7 }),
    ];
    this.canvas.replaceChildren(...drawn.flat(2).filter(Boolean));
    this.#read(this.#marked);
  }
}

const errorRows = (point) => Object.entries(SERIES).map(([series, name]) => [name, formatError(point[series])]);
const errorsOf = (point) => errorRows(point).map((row) => row.join(" ")).join(", ");
const plotLegend = () =>
  Object.entries(SERIES).map(([series, name]) => html("span", { class: "key" }, html("i", { class: `series ${series}` }), name));
