// Pan and zoom, by mouse, touch pad, touch and keys.

const TRAIL = 28; // The height of the bar that lies over the top of the picture.

class Camera {
  x = 0;
  y = 0;
  scale = 1;
  /** Whether the last press moved the picture, and so is not a click. */
  dragged = false;
  #pointers = new Map();

  constructor(canvas, scene) {
    Object.assign(this, { canvas, scene });
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      this.dragged = false;
      if (event.button === 0) this.#pointers.set(event.pointerId, this.#point(event));
    });
    addEventListener("pointermove", (event) => this.#drag(event));
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.#pointers.delete(event.pointerId));
    }
  }

  get #view() {
    return this.canvas.getBoundingClientRect();
  }

  pan(right, down) {
    this.x += right;
    this.y += down;
    this.scene.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  zoom(factor, [x, y] = [this.#view.width / 2, this.#view.height / 2]) {
    const change = clamp(this.scale * factor, 0.01, 3) / this.scale;
    this.scale *= change;
    this.pan((x - this.x) * (1 - change), (y - this.y) * (1 - change));
  }

  /** Shows all of `box`, or its top if that would take a scale below `smallest`. */
  fit(box, smallest = 0.01) {
    const { width, height } = this.#view;
    this.scale = clamp(Math.min((width - 32) / box.width, (height - 16) / box.height), smallest, 1.1);
    this.x = (width - box.width * this.scale) / 2;
    this.y = clamp((height - 16 - box.height * this.scale) / 2, 0, 24); // Groups unfold downwards.
    this.pan(0, 0);
  }

  /** Brings `box` to the middle, unless it can be read where it is. */
  reveal(box) {
    const { width, height } = this.#view;
    const [left, top] = [this.x + box.x * this.scale, this.y + box.y * this.scale];
    const [right, bottom] = [left + box.width * this.scale, top + BOX.height * this.scale];
    if (this.scale >= 0.5 && left >= 0 && top >= TRAIL && right <= width && bottom <= height) return;
    if (this.scale < 0.5) this.scale = 1;
    this.x = width / 2 - (box.x + box.width / 2) * this.scale;
    this.y = height / 2 - (box.y + BOX.height / 2) * this.scale;
    this.pan(0, 0);
  }

  /** Zooms out about the top of `box` until its width is in view, as far as text stays readable. */
  span(box) {
    const wanted = Math.max((this.#view.width - 32) / box.width, 0.6);
    if (wanted >= this.scale) return;
    this.zoom(wanted / this.scale, [0, this.y + box.y * this.scale]);
    this.pan(this.#view.width / 2 - this.x - (box.x + box.width / 2) * this.scale, 0);
  }

  /** Runs `change`, and leaves the top of `box` where it was on the screen. */
  holding(box, change) {
    const [x, y] = [box.x + box.width / 2, box.y];
    change();
    this.pan((x - box.x - box.width / 2) * this.scale, (y - box.y) * this.scale);
  }

  #point(event) {
    return [event.clientX - this.#view.left, event.clientY - this.#view.top];
  }

  #wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-clamp(event.deltaY * unit, -25, 25) / 100), this.#point(event));
    else this.pan(-event.deltaX * unit, -event.deltaY * unit);
  }

  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const now = this.#point(event);
    const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    if (!this.dragged && distance(now, before) < 4) return;
    this.dragged = true;
    const other = [...this.#pointers.values()].find((point) => point !== before);
    if (other) this.zoom(distance(now, other) / (distance(before, other) || 1), other);
    else this.pan(now[0] - before[0], now[1] - before[1]);
    this.#pointers.set(event.pointerId, now);
  }
}
