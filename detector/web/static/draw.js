// The page of `detect count --draw`. A shape is a name and points: two for a line, more for a zone.

import { $, History, ask, bind, bitmap, button, call, coalesced, colourOf, counted, dot, el, finish, notice, poll } from "./page.js";
import { MOUSE, View, handle, tag } from "./view.js";

const GRIP = 9; // screen pixels
const scene = await call("GET", "scene");

let shapes = scene.shapes;
let selected = -1;
let corner = -1; // of the selected shape, for the arrow keys; -1 is all of it
let making = null; // the kind and the points of the shape that is being clicked
let cursor = null; // where the next point goes
let drag = null;
let scan = { trails: [], ready: false, frames: 0 };
let totals = { rows: [], options: "" };
let fault = "";

const view = new View($("view"), { down, move, up, draw: paint });
const history = new History((_, to) => ((selected = -1), set(to)));
const isLine = (shape) => shape.points.length === 2;
const near = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) * view.scale <= GRIP;

const recount = coalesced(async () => {
  try {
    totals = await call("PUT", "shapes", { shapes });
    if (fault) notice((fault = ""));
  } catch (error) {
    notice((fault = error.message));
  }
  draw();
});

const showFrame = coalesced(async () => {
  const path = `picture?time=${$("time").value}`;
  view.show(await bitmap(path), scene.size, path, true);
  $("clock").textContent = `${Number($("time").value).toFixed(1)} s`;
});

function set(changed) {
  shapes = changed;
  draw();
  recount();
}

function change(changed) {
  history.add(null, shapes, changed);
  set(changed);
}

const withPoints = (points) => shapes.with(selected, { ...shapes[selected], points });

/** Move one corner, or with -1 all of them. */
function shifted(points, which, by) {
  return points.map((point, n) => (which < 0 || n === which ? view.inside(point.map((v, k) => v + by[k])) : point));
}

// Making a shape

function begin(kind) {
  making = { kind, points: [] };
  selected = -1;
  cursor = view.pointer ?? view.inside(view.toPicture(view.middle()));
  draw();
}

function place(point) {
  const { kind, points } = making;
  if (points.length > 2 && (near(point, points[0]) || near(point, points.at(-1)))) return complete();
  if (!points.length || !near(point, points.at(-1))) points.push(point);
  if (kind === "line" && points.length === 2) complete();
  draw();
}

function complete() {
  let number = 1;
  while (shapes.some((shape) => shape.name === `${making.kind}${number}`)) number++;
  const shape = { name: `${making.kind}${number}`, points: making.points };
  [making, selected, corner] = [null, shapes.length, -1];
  change([...shapes, shape]);
}

// The mouse

function onEdge(point, a, b) {
  const along = [b[0] - a[0], b[1] - a[1]];
  const share = ((point[0] - a[0]) * along[0] + (point[1] - a[1]) * along[1]) / Math.hypot(...along) ** 2;
  return near(point, a.map((value, k) => value + Math.min(Math.max(share, 0), 1) * along[k]));
}

function shapeAt(point) {
  const touched = ({ points }) => points.some((a, n) => onEdge(point, a, points[(n + 1) % points.length]));
  return shapes[selected] && touched(shapes[selected]) ? selected : shapes.findLastIndex(touched);
}

function down(point) {
  if (making) return place(point);
  selected = shapeAt(point);
  corner = shapes[selected]?.points.findIndex((each) => near(each, point)) ?? -1;
  if (selected >= 0) drag = { from: point, before: shapes };
  else if (!shapes.length) (begin("line"), place(point));
  draw();
}

function move(point) {
  cursor = point;
  view.canvas.style.cursor = !making && shapeAt(point) >= 0 ? "move" : "";
  if (drag) set(withPoints(shifted(drag.before[selected].points, corner, point.map((v, k) => v - drag.from[k]))));
}

function up(point) {
  if (drag && drag.before !== shapes) history.add(null, drag.before, shapes);
  drag = null;
  if (making?.kind === "line" && making.points.length === 1) place(point); // it may be dragged out, too
}

// The keys

function nudge(event, way) {
  const by = way.map((value) => value * view.step(event) * (event.shiftKey ? 8 : 1));
  if (making) [cursor] = shifted([cursor], -1, by);
  else if (selected >= 0) change(withPoints(shifted(shapes[selected].points, corner, by)));
  else if (view.zoomed) view.pan(-60 * way[0], -60 * way[1]);
  view.redraw();
}

async function rename() {
  const name = await ask("Name it", shapes[selected].name);
  if (/[=@]/.test(name)) return notice("A name here cannot have = or @ in it.", 5);
  if (name) change(shapes.with(selected, { ...shapes[selected], name }));
}

function remove() {
  const number = selected;
  selected = -1;
  change(shapes.toSpliced(number, 1));
}

function scrub(seconds) {
  $("time").value = Number($("time").value) + seconds;
  return showFrame();
}

async function end() {
  await recount();
  if (fault) return notice(fault);
  await finish("The terminal has the count, and the options that repeat it.");
}

// Showing

function stroke(context, points, closed) {
  context.beginPath();
  for (const point of points) context.lineTo(...view.toScreen(point));
  if (closed) context.closePath();
  context.stroke();
}

/** Seen from a line's first point, facing its second, "in" is to the left. */
function arrow(context, [a, b], colour) {
  const [x, y] = view.toScreen([(a[0] + b[0]) / 2, (a[1] + b[1]) / 2]);
  const angle = Math.atan2(a[0] - b[0], b[1] - a[1]);
  context.save();
  context.translate(x, y);
  context.rotate(angle);
  context.stroke(new Path2D("M0 0H38M27 -9L38 0L27 9"));
  context.restore();
  tag(context, "in", x + 58 * Math.cos(angle) - 9, y + 54 * Math.sin(angle) + 9, colour);
}

function paint(context) {
  Object.assign(context, { lineWidth: 1.5, strokeStyle: "#ffffff80", lineJoin: "round" });
  for (const trail of scan.trails) stroke(context, trail);
  context.lineWidth = 3;
  for (const [n, shape] of shapes.entries()) {
    const colour = colourOf(n);
    Object.assign(context, { strokeStyle: colour, fillStyle: `${colour}30` });
    stroke(context, shape.points, true);
    if (isLine(shape)) arrow(context, shape.points, colour);
    else context.fill();
    const [x, y] = view.toScreen(shape.points[0]);
    tag(context, shape.name, x + 9, y - 7, colour);
    for (const [k, point] of shape.points.entries()) {
      handle(context, ...view.toScreen(point), n === selected && (corner < 0 || corner === k) ? "#fff" : colour);
    }
  }
  if (!making) return;
  context.strokeStyle = "#fff";
  stroke(context, [...making.points, cursor]);
  for (const point of [...making.points, cursor]) handle(context, ...view.toScreen(point));
}

/** Add up the rows of all sources, and give a line of text for each class. */
function sentences(shape) {
  const byLabel = Map.groupBy(totals.rows.filter((row) => row.name === shape.name), (row) => row.label);
  return [...byLabel].map(([label, rows]) => {
    const sum = (key) => rows.reduce((total, row) => total + (row[key] ?? 0), 0);
    const most = isLine(shape) ? "" : `, ${Math.max(...rows.map((row) => row.peak))} at most`;
    return el("p", { className: "totals" }, `${sum("in")} in, ${sum("out")} out${most} `, el("small", {}, label));
  });
}

function hint() {
  if (making?.kind === "line") return "Click the line's two ends, or move with the arrow keys and press Enter. The arrow will point to “in”.";
  if (making) return "Click each corner of the zone, and then the first one again.";
  if (!shapes.length) return "Drag a line where feet cross it, or add a zone to count who stays there.";
  return "Drag a line or zone, or one of its points, and the totals follow. Then press Count.";
}

function draw() {
  const choose = (n) => (([selected, corner] = [n, -1]), draw());
  const rowOf = (shape, n) =>
    el("button", { className: n === selected ? "item chosen" : "item", onclick: () => choose(n) }, dot(colourOf(n)), el("span", {}, shape.name));
  $("shapes").replaceChildren(...shapes.flatMap((shape, n) => [rowOf(shape, n), ...sentences(shape)]));
  $("hint").textContent = hint();
  $("how").hidden = !totals.options;
  $("options").textContent = totals.options;
  button("rename").disabled = button("remove").disabled = selected < 0;
  button("flip").disabled = selected < 0 || !isLine(shapes[selected]);
  if (scene.live) $("scan").textContent = "This source is live, so there are no totals until you press Count.";
  else if (scan.error) $("scan").textContent = scan.error;
  else if (!scan.ready) $("scan").textContent = `Scanning: ${counted(scan.frames, "frame")} so far. You can draw meanwhile.`;
  else $("scan").textContent = scan.trails.length ? "It is finished. The white trails show where feet went." : "It is finished, and found nothing. Give -m a model for your objects.";
  view.redraw();
}

const ifSelected = (run) => () => selected >= 0 && run();
bind(
  {
    line: ["L", "Add a line", () => begin("line")],
    zone: ["Z", "Add a zone", () => begin("zone")],
    place: ["Enter", "Place a point; twice closes a zone", () => making && place(cursor)],
    move: ["Arrows", "Move the point or shape (finely with Ctrl)", nudge],
    far: ["Shift+Arrows", "Move it far", nudge],
    following: ["S", "Select the next line or zone", () => shapes.length && (([selected, corner] = [(selected + 1) % shapes.length, -1]), draw())],
    corner: ["P", "Select its next point", ifSelected(() => ((corner = ((corner + 2) % (shapes[selected].points.length + 1)) - 1), draw()))],
    nothing: ["Esc", "Cancel, or select nothing", () => (([making, drag, selected] = [null, null, -1]), draw())],
    flip: ["F", "Swap a line's in and out", ifSelected(() => change(withPoints(shapes[selected].points.toReversed())))],
    rename: ["R", "Rename it", ifSelected(rename)],
    remove: ["Delete", "Delete it", ifSelected(remove)],
    earlier: [",", "A second earlier", () => scrub(-1)],
    later: [".", "A second later", () => scrub(1)],
    ...history.actions,
    ...view.actions,
    finish: ["Q", "Count, and end the page", end],
  },
  MOUSE,
);

$("title").textContent = scene.title;
Object.assign($("time"), { max: scene.seconds, oninput: showFrame });
document.querySelector("footer").hidden = !scene.seconds;
await showFrame();
poll(0.5, async () => {
  scan = await call("GET", "scan");
  await recount();
  return scan.ready || scene.live;
});
