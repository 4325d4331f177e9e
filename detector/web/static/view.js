// Shows a picture on a canvas, with zoom and pan, and passes the mouse on to a tool.
// A tool has `draw(context, view)`, and `down`, `move` and `up`, which get points in the picture.

import { bitmap } from "./page.js";

const MOST_ZOOM = 40;
const DETAIL_AFTER = 150; // milliseconds of rest

export const MOUSE = [
  ["Wheel", "Zoom at the pointer"],
  ["Right-drag", "Move the picture"],
];

export class View {
  size = null;
  scale = 1;
  offset = [0, 0];
  pointer = null;
  zoomed = false;

  actions = {
    zoomIn: ["+", "Zoom in", () => this.zoom(1.5, this.middle())],
    zoomOut: ["-", "Zoom out", () => this.zoom(1 / 1.5, this.middle())],
    fit: ["0", "Show the whole picture", () => this.fit()],
  };

  constructor(canvas, tool) {
    Object.assign(this, { canvas, tool });
    new ResizeObserver(() => (this.zoomed ? this.redraw() : this.fit())).observe(canvas);
    canvas.oncontextmenu = () => false;
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(2 ** (-event.deltaY / (event.deltaMode ? 12 : 400)), [event.offsetX, event.offsetY]);
    });
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.panning = event.button > 0;
      this.pass("down", event);
    };
    canvas.onpointermove = (event) => {
      if (this.panning) this.pan(event.movementX, event.movementY);
      this.pass("move", event);
    };
    canvas.onpointerup = (event) => {
      this.pass("up", event);
      this.panning = false;
    };
    canvas.onpointerleave = () => ((this.pointer = null), this.redraw());
  }

  /** `path` gives the picture's details. The zoom stays if `keep` is set and the size is the same. */
  show(image, size, path, keep = false) {
    const same = keep && String(size) === String(this.size);
    Object.assign(this, { image, size, path, detail: null });
    if (same) this.moved();
    else this.fit();
  }

  pass(method, event) {
    if (!this.size || this.panning) return;
    this.pointer = this.inside(this.toPicture([event.offsetX, event.offsetY]));
    this.tool[method](this.pointer);
    this.redraw();
  }

  room = () => [this.canvas.clientWidth, this.canvas.clientHeight];
  middle = () => this.room().map((side) => side / 2);
  toPicture = (point) => point.map((value, k) => (value - this.offset[k % 2]) / this.scale);
  toScreen = (point) => point.map((value, k) => value * this.scale + this.offset[k % 2]);
  inside = (point) => point.map((value, k) => Math.min(Math.max(value, 0), this.size[k % 2]));
  fitting = () => Math.min(...this.room().map((side, k) => Math.max(side - 24, 1) / this.size[k]));

  /** The distance in the picture that one press of an arrow key stands for. */
  step = (event) => (event.ctrlKey || event.metaKey ? 1 : 8) / this.scale;

  fit() {
    if (!this.size) return this.redraw();
    this.scale = this.fitting();
    this.offset = this.room().map((side, k) => (side - this.size[k] * this.scale) / 2);
    this.zoomed = false;
    this.moved();
  }

  zoom(factor, at) {
    if (!this.size) return;
    const scale = Math.min(this.scale * factor, MOST_ZOOM);
    if (scale <= this.fitting()) return this.fit();
    this.offset = this.toPicture(at).map((value, k) => at[k] - value * scale);
    Object.assign(this, { scale, zoomed: true });
    this.moved();
  }

  pan(x, y) {
    this.offset = [this.offset[0] + x, this.offset[1] + y];
    this.zoomed = true;
    this.moved();
  }

  /** Bring a point of the picture into view. */
  reveal(point) {
    const at = this.toScreen(point);
    if (at.some((value, k) => value < 0 || value > this.room()[k])) this.pan(...this.middle().map((m, k) => m - at[k]));
  }

  moved() {
    clearTimeout(this.resting);
    this.resting = setTimeout(() => this.fetchDetail(), DETAIL_AFTER);
    this.redraw();
  }

  /** A large photo comes shrunk, so the part in view is fetched again once it would look soft. */
  async fetchDetail() {
    const { image, size, path } = this;
    if (!this.zoomed || image.width >= Math.min(size[0], size[0] * this.scale * devicePixelRatio)) return;
    const box = this.inside(this.toPicture([0, 0, ...this.room()])).map(Math.round);
    if (box[0] === box[2] || box[1] === box[3]) return;
    const part = await bitmap(`${path}${path.includes("?") ? "&" : "?"}region=${box}`);
    if (image !== this.image) return;
    this.detail = { part, box };
    this.redraw();
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      const [width, height] = this.room().map((side) => Math.round(side * devicePixelRatio));
      if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
      const context = this.canvas.getContext("2d");
      context.reset();
      if (!this.size) return;
      context.scale(devicePixelRatio, devicePixelRatio);
      context.drawImage(this.image, ...this.rectangle([0, 0, ...this.size]));
      if (this.detail) context.drawImage(this.detail.part, ...this.rectangle(this.detail.box));
      context.font = "600 12px system-ui, sans-serif";
      this.tool.draw(context, this);
    });
  }

  /** Return a box's left, top, width and height on the screen. */
  rectangle(box) {
    const [x1, y1, x2, y2] = this.toScreen(box);
    return [x1, y1, x2 - x1, y2 - y1];
  }
}

/** Draw a caption whose lower left corner is here. */
export function tag(context, text, x, y, colour) {
  const short = text.length > 40 ? `${text.slice(0, 39)}…` : text;
  const bottom = Math.max(y, 18);
  context.fillStyle = colour;
  context.fillRect(x - 1, bottom - 18, context.measureText(short).width + 10, 18);
  context.fillStyle = "#101316";
  context.fillText(short, x + 4, bottom - 5);
}

export function handle(context, x, y, colour = "#fff") {
  context.fillStyle = "#101316";
  context.fillRect(x - 5, y - 5, 10, 10);
  context.fillStyle = colour;
  context.fillRect(x - 4, y - 4, 8, 8);
}
