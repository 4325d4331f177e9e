// The tool that draws, selects, moves and resizes boxes, with the mouse or the keys.
//
// It shows `items`, each of which has a `box` and a `colour`, and may have a `caption`, be `dashed`
// or be `fixed`. It changes none of them: it tells its owner, through `onAdd`, `onMove` and `onSelect`.

import { View, handle, tag } from "./view.js";

const GRIP = 7; // screen pixels within which an edge is caught
const LEAST_DRAG = 4; // screen pixels; less is a click
const MOST_CAPTIONS = 150; // more would hide the picture

export const MOUSE = [
  ["Drag", "Draw a box"],
  ["Click", "Select a box; then drag it, or its edge"],
];

const area = (box) => (box[2] - box[0]) * (box[3] - box[1]);
const holds = (box, [x, y], slack) => box[0] - slack <= x && x <= box[2] + slack && box[1] - slack <= y && y <= box[3] + slack;
const centre = (box) => [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];

function tidied([x1, y1, x2, y2]) {
  const box = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
  return box.map((value) => Math.round(value * 100) / 100);
}

export class Boxes {
  items = [];
  selected = -1;
  drag = null;

  actions = {
    add: ["B", "Add a box in the middle", () => this.addInMiddle()],
    following: ["S", "Select the next box", () => this.cycle(1)],
    preceding: ["Shift+S", "Select the box before", () => this.cycle(-1)],
    nothing: ["Esc", "Select nothing", () => ((this.drag = null), this.select(-1))],
    move: ["Arrows", "Move the box (finely with Ctrl), or else the picture", (e, way) => this.nudge(e, way, [1, 1, 1, 1])],
    resize: ["Shift+Arrows", "Resize the box", (e, way) => this.nudge(e, way, [0, 0, 1, 1])],
  };

  constructor(canvas, owner) {
    this.owner = owner;
    this.view = new View(canvas, this);
  }

  set(items) {
    this.items = items;
    if (this.selected >= items.length) this.selected = -1;
    if (this.drag?.edges && this.selected < 0) this.drag = null;
    this.view.redraw();
  }

  select(number) {
    this.selected = number;
    this.owner.onSelect();
    this.view.redraw();
  }

  /** The selected box, if it can be changed. */
  get movable() {
    const item = this.items[this.selected];
    return item && !item.fixed ? item.box : null;
  }

  cycle(way) {
    const count = this.items.length;
    if (!count) return;
    this.select((Math.max(this.selected, way > 0 ? -1 : 0) + way + count) % count);
    this.view.reveal(centre(this.items[this.selected].box));
  }

  addInMiddle() {
    const { view } = this;
    if (!view.size) return;
    const [x, y] = view.inside(view.toPicture(view.middle()));
    const half = 48 / view.scale;
    return this.owner.onAdd(tidied(view.inside([x - half, y - half, x + half, y + half])));
  }

  nudge(event, way, edges) {
    if (!this.movable) return this.view.zoomed && this.view.pan(-60 * way[0], -60 * way[1]);
    this.commit(this.shifted(this.movable, edges, way.map((value) => value * this.view.step(event))));
  }

  /** Move some edges of a box. One that moves whole stops at the picture's edge, and keeps its size. */
  shifted(box, edges, by) {
    const stopped = (value, k) => Math.min(Math.max(value, Math.min(-box[k], 0)), Math.max(this.view.size[k] - box[k + 2], 0));
    const shift = edges.every(Boolean) ? by.map(stopped) : by;
    return tidied(this.view.inside(box.map((value, k) => value + edges[k] * shift[k % 2])));
  }

  commit(box) {
    if (box[2] - box[0] >= 1 && box[3] - box[1] >= 1) this.owner.onMove(this.selected, box);
  }

  /** Return which edges of the selected box a drag from here would move, if any. */
  gripAt(point) {
    const box = this.movable;
    const grip = GRIP / this.view.scale;
    if (!box || !holds(box, point, grip)) return null;
    const apart = box.map((value, k) => Math.abs(value - point[k % 2]));
    const edges = apart.map((value, k) => +(value <= grip && value < apart[(k + 2) % 4]));
    return edges.some(Boolean) ? edges : [1, 1, 1, 1];
  }

  down(point) {
    this.drag = { from: point, edges: this.gripAt(point), box: null };
  }

  move(point) {
    const { drag, view } = this;
    const edges = (drag ? drag.edges : this.gripAt(point))?.join("");
    const cursors = { 1111: "move", 1000: "ew-resize", "0010": "ew-resize", "0100": "ns-resize", "0001": "ns-resize", 1100: "nwse-resize", "0011": "nwse-resize" };
    view.canvas.style.cursor = edges ? (cursors[edges] ?? "nesw-resize") : "";
    if (!drag) return;
    const by = point.map((value, k) => value - drag.from[k]);
    if (!drag.box && Math.hypot(...by) * view.scale < LEAST_DRAG) return;
    drag.box = drag.edges ? this.shifted(this.movable, drag.edges, by) : tidied([...drag.from, ...point]);
  }

  up(point) {
    const { drag } = this;
    this.drag = null;
    if (!drag) return;
    if (!drag.box) return this.select(this.pick(point));
    if (drag.edges) return this.commit(drag.box);
    const [, , width, height] = this.view.rectangle(drag.box);
    if (Math.min(width, height) >= LEAST_DRAG) return this.owner.onAdd(drag.box);
  }

  /** A click takes the smallest box that is there, and another click the next larger one. */
  pick(point) {
    const there = [...this.items.keys()].filter((n) => holds(this.items[n].box, point, 3 / this.view.scale));
    there.sort((a, b) => area(this.items[a].box) - area(this.items[b].box));
    return there[(there.indexOf(this.selected) + 1) % there.length] ?? -1;
  }

  draw(context, view) {
    const { drag, items } = this;
    const [width, height] = view.room();
    const boxOf = (n) => (n === this.selected && drag?.edges && drag.box) || items[n].box;
    const shown = [...items.keys()].map((n) => [items[n], ...view.rectangle(boxOf(n))]);
    const inView = shown.filter(([, x, y, w, h]) => x < width && y < height && x + w > 0 && y + h > 0);
    context.lineWidth = 2;
    for (const [item, x, y, w, h] of inView) {
      context.setLineDash(item.dashed ? [7, 5] : []);
      context.strokeStyle = item.colour;
      context.strokeRect(x, y, w, h);
    }
    context.setLineDash([]);
    for (const [item, x, y, w] of inView.length <= MOST_CAPTIONS ? inView : []) {
      if (item.caption && w > 28) tag(context, item.caption, x, y, item.colour);
    }
    if (shown[this.selected]) this.drawSelected(context, ...shown[this.selected]);
    context.strokeStyle = "#fff";
    if (drag?.box && !drag.edges) context.strokeRect(...view.rectangle(drag.box));
    else if (view.pointer && !view.canvas.style.cursor) {
      const [x, y] = view.toScreen(view.pointer); // guides, to line a corner up with the object
      context.fillStyle = "#fff5";
      context.fillRect(x, 0, 1, height);
      context.fillRect(0, y, width, 1);
    }
  }

  drawSelected(context, item, x, y, w, h) {
    context.fillStyle = `${item.colour}30`;
    context.fillRect(x, y, w, h);
    context.strokeStyle = "#fff";
    context.strokeRect(x - 2, y - 2, w + 4, h + 4);
    if (item.caption) tag(context, item.caption, x, y, item.colour);
    for (const [across, down] of item.fixed ? [] : [[0, 0], [1, 0], [0, 1], [1, 1]]) handle(context, x + across * w, y + down * h);
  }
}
