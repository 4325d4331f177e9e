// The page of `detect run --review`. An edit hides a region for a time, or keeps patches sharp.

import * as boxes from "./boxes.js";
import { $, History, List, ask, bind, bitmap, button, call, coalesced, counted, dot, el, finish, notice } from "./page.js";
import { Saver } from "./saver.js";
import * as view from "./view.js";

const KINDS = {
  patch: { colour: "#52a9ff", fixed: true, says: "Hidden by the model" },
  added: { colour: "#b18cff", says: "Hidden by you" },
  doubt: { colour: "#ffb224", fixed: true, dashed: true, says: "In doubt, and not hidden" },
  kept: { colour: "#4cc38a", fixed: true, dashed: true, says: "Left sharp by you" },
};
const SAME = 0.001; // seconds

const run = await call("GET", "copies");
const names = run.copies.map((each) => each.name);

let copy = null; // its number, its frames' `times`, the `doubtful` frames, and its `value`
let wanted = { number: 0, frame: null };
let shown = null; // the frame on the screen: its number, `patches`, which are `kept`, and `doubts`
let original = false;
let { stale } = run;
let writing = false;

const editor = new boxes.Boxes($("view"), { onAdd, onMove, onSelect: draw });
const rowOf = (n) => [el("i", { className: run.copies[n].reason ? "started" : "done", title: run.copies[n].reason }), el("span", {}, names[n])];
const list = new List($("list"), names.length, rowOf, (number) => go(number));
const history = new History(async ({ number, frame }, to, from) => {
  await go(number, frame);
  const known = new Set([...from.edits, ...to.edits].map((edit) => JSON.stringify(edit)));
  if (copy.number === number) store({ edits: [...to.edits, ...copy.value.edits.filter((edit) => !known.has(JSON.stringify(edit)))] });
});
const saver = new Saver(run.key, names, "copies", (number, answer, merged) => {
  ({ stale } = answer);
  if (merged && copy?.number === number) copy.value = answer.value;
  load();
});

const now = () => copy.times[shown.frame];
const isClip = () => copy.times.length > 1;
const selected = () => editor.items[editor.selected];

/** Fetch what is wanted. The server covers the picture, so the page shows what the copy will be. */
const load = coalesced(async () => {
  const { number } = wanted;
  const next = copy?.number === number ? copy : { number, ...(await call("GET", `copies/${number}`)) };
  const frame = wanted.frame ?? next.doubtful[0] ?? 0;
  if (number !== wanted.number) return;
  const path = `copies/${number}/${frame}/picture${original ? "?original" : ""}`;
  const [image, about] = await Promise.all([bitmap(path), call("GET", `copies/${number}/${frame}`)]);
  if (next !== copy || frame !== shown.frame) editor.selected = next === copy && selected()?.edit ? editor.selected : -1;
  if (next !== copy) {
    next.value = saver.unsaved(number) ?? next.value;
    $("time").max = next.times.length - 1;
    $("doubts").replaceChildren(...firstsOf(next.doubtful).slice(0, 200).map((value) => el("option", { value })));
  }
  editor.view.show(image, about.size, path, next === copy);
  [copy, shown] = [next, { frame, ...about }];
  if (number === wanted.number) $("time").value = wanted.frame ??= frame;
  draw();
});

/** The first frame of each stretch. */
const firstsOf = (frames) => frames.filter((frame, n) => frames[n - 1] !== frame - 1);

function go(number, frame = null) {
  if (names[number] === undefined) return;
  wanted = { number, frame };
  list.show(number);
  return load();
}

const seek = (frame) => go(copy.number, Math.min(Math.max(frame, 0), copy.times.length - 1));
const skip = (frames) => seek((wanted.frame ?? 0) + frames);

async function askTime() {
  const text = isClip() && (await ask("Go to which second?", now().toFixed(1)));
  const frame = copy.times.findIndex((time) => time >= parseFloat(text) - SAME);
  if (Number.isFinite(parseFloat(text))) await seek(frame < 0 ? Infinity : frame);
}

// Editing

function store(value) {
  saver.save(copy.number, copy.value, value);
  copy.value = value;
  draw();
}

function change(edits) {
  history.add({ number: copy.number, frame: shown.frame }, copy.value, { edits });
  store({ edits });
}

/** A new region is hidden for the whole clip, which is the safe guess. */
function onAdd(box) {
  change([...copy.value.edits, { hide: box, start: 0, end: null }]);
  editor.select(editor.items.findIndex((item) => item.edit === copy.value.edits.at(-1)));
}

function onMove(_, box) {
  alter({ hide: box });
}

function alter(changes) {
  const { edit } = selected() ?? {};
  if (!edit) return;
  const altered = { ...edit, ...changes };
  if (altered.start > now()) altered.start = 0;
  if (altered.end !== null && altered.end < now()) altered.end = null;
  change(copy.value.edits.map((each) => (each === edit ? altered : each)));
}

async function toggle() {
  const [item, ours] = [selected(), copy];
  if (!item) return;
  editor.selected = -1;
  const isHere = ([time, ...box]) => Math.abs(time - now()) < SAME && box.every((value, k) => Math.abs(value - item.box[k]) < 2);
  if (item.kind === "doubt") onAdd(item.box.map((value) => Math.round(value)));
  else if (item.kind === "added") change(copy.value.edits.filter((edit) => edit !== item.edit));
  else if (item.kind === "kept") change(copy.value.edits.filter((edit) => !edit.keep?.some(isHere)));
  else {
    if (isClip()) notice("Following this person through the clip…", 3600);
    const edit = await call("GET", `copies/${copy.number}/${shown.frame}/${item.row}`);
    notice(isClip() ? "A patch that also hides someone else stays. Look through the clip before you publish it." : "", 8);
    if (copy === ours) change([...copy.value.edits, edit]);
  }
}

async function write() {
  if (writing) return;
  await saver.settle();
  writing = true;
  draw();
  try {
    ({ stale } = await call("POST", "write"));
  } finally {
    writing = false;
    draw();
  }
}

async function end() {
  await write();
  await finish(stale ? "The last copies are being written in the terminal." : "The copies have all your edits.");
}

// Showing

function items() {
  const item = (kind, box, more) => ({ ...KINDS[kind], kind, box, ...more });
  const added = copy.value.edits.filter((e) => e.hide && e.start - SAME < now() && (e.end === null || now() < e.end + SAME));
  const isCovered = (box) => added.some(({ hide }) => box.every((value, k) => (k < 2 ? hide[k] - 1 <= value : value <= hide[k] + 1)));
  return [
    ...added.map((edit) => item("added", edit.hide, { edit })),
    ...shown.doubts.filter((box) => !isCovered(box)).map((box) => item("doubt", box)),
    ...shown.patches.map((box, row) => item(shown.kept[row] ? "kept" : "patch", box, { row })),
  ];
}

function about(item) {
  if (!item) return "Click an outline to select it.";
  if (!item.edit || !isClip()) return `${item.says}.`;
  const { start, end } = item.edit;
  return `Hidden by you, from ${start ? `${start.toFixed(2)} s` : "the start"} to ${end === null ? "the end" : `${end.toFixed(2)} s`}.`;
}

function draw() {
  if (!copy) return;
  const before = selected();
  editor.set(items());
  const same = editor.items.findIndex((item) => (before?.edit ? item.edit === before.edit : false));
  if (same >= 0 || (before?.edit && copy.value.edits.includes(before.edit))) editor.selected = same;
  const item = selected();
  const sharp = isClip() ? "Keep this person sharp" : "Remove this patch";
  button("remove").firstChild.textContent = { patch: sharp, doubt: "Hide this", kept: "Hide this again" }[item?.kind] ?? "Remove this patch";
  button("remove").disabled = !item;
  button("start").hidden = button("end").hidden = !(item?.edit && isClip());
  button("original").firstChild.textContent = original ? "Show the hidden copy" : "Show the original";
  button("doubt").hidden = !isClip() || !copy.doubtful.length;
  button("write").disabled = writing || !stale;
  $("about").textContent = about(item);
  $("time").hidden = $("clock").hidden = !isClip();
  $("clock").textContent = `${now().toFixed(2)} s`;
  const { name, reason } = run.copies[copy.number];
  $("name").textContent = name;
  const looking = original ? "This is the sharp original." : reason && `Look closely (${reason}).`;
  $("hint").textContent = `${looking} Drag a box over anything that should be hidden${isClip() ? ", and use the slider to see every moment" : ""}.`;
  $("copies").textContent = writing ? "They are being written…" : stale ? `${counted(stale, "file")} must be written again to have your edits.` : "They are up to date.";
}

bind(
  {
    previous: ["A", "The copy before", () => go(wanted.number - 1)],
    next: ["D", "The next copy", () => go(wanted.number + 1)],
    ...editor.actions,
    remove: ["Delete", "Remove the patch; or hide what is in doubt", toggle],
    original: ["V", "Show the original, or the hidden copy", () => ((original = !original), load())],
    back: [",", "A frame back", () => skip(-1)],
    forward: [".", "A frame on", () => skip(1)],
    farBack: ["J", "25 frames back", () => skip(-25)],
    farForward: ["L", "25 frames on", () => skip(25)],
    time: ["T", "Go to a time", askTime],
    doubt: ["N", "Go to the next doubtful frame", () => seek(firstsOf(copy.doubtful).find((n) => n > shown.frame) ?? copy.doubtful[0] ?? shown.frame)],
    start: ["I", "Hide the selected region from this frame on", () => alter({ start: now() })],
    end: ["O", "Hide it up to this frame", () => alter({ end: now() })],
    ...history.actions,
    ...editor.view.actions,
    write: ["W", "Write the edited copies again", write],
    finish: ["Q", "Write them, and end the command", end],
  },
  [...boxes.MOUSE, ...view.MOUSE],
);

$("title").textContent = run.title;
$("file").textContent = run.file;
$("legend").append(...Object.values(KINDS).map(({ colour, says }) => el("div", { className: "item" }, dot(colour), el("span", {}, says))));
$("time").oninput = () => seek(Number($("time").value));
await saver.flush();
await go(0);
