// The page of `detect label`.

import * as boxes from "./boxes.js";
import { $, History, List, Stopped, ask, bind, bitmap, button, call, colourOf, counted, dot, el, finish, notice, poll } from "./page.js";
import { Saver } from "./saver.js";
import * as view from "./view.js";

const folder = await call("GET", "folder");
const { names, states } = folder;
const waiting = (number) => states[number] === "new" || states[number] === "started";

let status = await call("GET", "status");
let classes = [];
let chosenClass = null;
let photo = null; // its number, its `value` as the page shows it, and `base` as it was last sent
let wanted = -1; // the number of the photo that is shown, or on its way
const fetched = new Map(); // the pictures and drafts of the photos that may come next

const editor = new boxes.Boxes($("view"), { onAdd, onMove, onSelect: draw });
const list = new List($("list"), names.length, (n) => [el("i", { className: states[n], title: states[n] }), el("span", {}, names[n])], open);
const history = new History(restore);
const saver = new Saver(folder.key, names, "photos", (number, answer, merged) => {
  if (!saver.unsaved(number)) states[number] = stateOf(answer.value);
  if (merged && photo?.number === number) photo.value = photo.base = answer.value;
  draw();
});

const stateOf = (value) => (value.done ? (value.boxes.length ? "done" : "empty") : "started");

// Going from photo to photo

function fetchAhead(number) {
  const entry = fetched.get(number) ?? { image: bitmap(`photos/${number}/picture`) };
  const model = `${status.drafter} ${status.rounds.length}`;
  if (entry.model !== model) {
    const wanted = status.drafter && states[number] === "new";
    Object.assign(entry, { model, draft: wanted ? call("GET", `photos/${number}/draft`).catch(() => null) : null });
  }
  entry.image.catch(() => fetched.delete(number));
  fetched.delete(number);
  fetched.set(number, entry);
  if (fetched.size > 8) fetched.delete(fetched.keys().next().value);
  return entry;
}

/** The photo to offer after the one that is wanted now. */
function suggestion() {
  const free = (n) => n !== wanted && waiting(n);
  return status.next.find(free) ?? [...names.keys()].find(free);
}

function lookAhead() {
  for (const n of [suggestion(), wanted + 1]) if (n < names.length && states[n] !== "unreadable") fetchAhead(n);
}

/** Show a photo. If it cannot be read, name it, and show the one that `instead` gives. */
async function open(number, instead = () => undefined) {
  wanted = number;
  list.show(number);
  try {
    const [image, about] = await Promise.all([fetchAhead(number).image, call("GET", `photos/${number}`)]);
    if (wanted !== number) return;
    const value = saver.unsaved(number) ?? about.value;
    states[number] = saver.unsaved(number) ? stateOf(value) : about.state;
    photo = { number, value, base: value };
    editor.selected = -1;
    editor.drag = null;
    editor.view.show(image, about.size, `photos/${number}/picture`);
    draw();
    await addDraft();
    lookAhead();
  } catch (error) {
    if (error instanceof Stopped) throw error;
    states[number] = "unreadable";
    notice(`Passed over ${names[number]}. ${error.message}`, 12);
    if (wanted !== number) return;
    const other = instead();
    if (other !== undefined) return open(other, instead);
    list.show((wanted = photo?.number ?? -1));
  }
}

/** Show the model's boxes on a photo that nobody has touched. They are saved with the first edit. */
async function addDraft() {
  const ours = photo;
  if (states[ours.number] !== "new") return;
  const draft = await fetchAhead(ours.number).draft;
  if (!draft || photo !== ours || states[ours.number] !== "new" || editor.selected >= 0) return;
  photo.value = { boxes: draft.boxes, done: false };
  draw();
}

function step(way) {
  const further = () => (names[wanted + way] === undefined ? undefined : wanted + way);
  if (further() !== undefined) return open(further(), further);
}

// Editing

function change(changes) {
  const value = { ...photo.value, ...changes };
  history.add(photo.number, photo.value, value);
  store(value);
}

function store(value) {
  saver.save(photo.number, photo.base, value);
  photo.value = photo.base = value;
  states[photo.number] = stateOf(value);
  draw();
}

/** Undo or redo a step. Boxes that have come from elsewhere since then stay. */
async function restore(number, to, from) {
  if (photo.number !== number) await open(number);
  if (photo.number !== number) return;
  const known = new Set([...from.boxes, ...to.boxes].map(({ box, label }) => `${box} ${label}`));
  editor.selected = -1;
  store({ ...to, boxes: [...to.boxes, ...photo.value.boxes.filter(({ box, label }) => !known.has(`${box} ${label}`))] });
}

async function onAdd(box) {
  const ours = photo;
  if (chosenClass === null) await addClass("What is this? Name its class", false);
  if (chosenClass === null || photo !== ours) return;
  editor.selected = photo.value.boxes.length;
  change({ boxes: [...photo.value.boxes, { box, label: chosenClass, draft: false, ignore: false, crowd: false }] });
}

function onMove(number, box) {
  alter(number, { box });
}

/** A draft that the user has changed is theirs. */
function alter(number, changes) {
  change({ boxes: photo.value.boxes.with(number, { ...photo.value.boxes[number], ...changes, draft: false }) });
}

function remove() {
  const number = editor.selected;
  if (number < 0) return;
  editor.selected = -1;
  change({ boxes: photo.value.boxes.toSpliced(number, 1) });
}

function markDone(empty) {
  if (photo?.number !== wanted) return; // a key that is held down must not accept a photo unseen
  if (!empty && !photo.value.boxes.length && !photo.value.done) {
    return notice("This photo has no boxes. If there is nothing to find in it, press E.", 5);
  }
  const accepted = empty ? [] : photo.value.boxes.map((box) => ({ ...box, draft: false }));
  if (empty || !photo.value.done) change({ boxes: accepted, done: true });
  if (suggestion() === undefined) return notice("Every photo is done. Save the model, on the right.", 8);
  return open(suggestion(), suggestion);
}

// Classes

/** Choose the class of new boxes, and give it to the selected one. */
function choose(name, relabel = true) {
  if (name === undefined) return;
  chosenClass = name;
  if (relabel && editor.selected >= 0) alter(editor.selected, { label: name });
  else draw();
}

/** Training takes `Car` and `car` for one class, so the page does too. */
const spelt = (name, but) => classes.find((each) => each !== but && name.length > 1 && each.toLowerCase() === name.toLowerCase()) ?? name;

async function addClass(title, relabel) {
  const name = spelt(await ask(title));
  if (name && !classes.includes(name)) classes.push(name);
  if (name) choose(name, relabel);
}

async function rename() {
  const old = chosenClass;
  const name = old !== null && spelt(await ask(`Rename '${old}' in every photo`, old), old);
  if (!name || name === old) return;
  if (classes.includes(name) && !confirm(`'${name}' is a class already. Merge '${old}' into it? That cannot be undone.`)) return;
  await saver.settle();
  status = await call("POST", "rename", { old, new: name });
  classes = [...new Set(classes.map((each) => (each === old ? name : each)))];
  chosenClass = name;
  history.past = [];
  history.future = [];
  photo.value = { ...photo.value, boxes: [] };
  fetched.clear();
  await open(photo.number);
}

// Showing

function hint() {
  if (!photo) return "";
  const { boxes, done } = photo.value;
  const drafts = boxes.filter((box) => box.draft).length;
  if (editor.selected >= 0) return "Drag the box or its edges. Pick a class to relabel it. When every object has a box, press Enter.";
  if (done) return "This photo is done, and the model learns from it. You can still change it.";
  if (drafts) return `The model drafted ${counted(drafts, "dashed box")}. Correct what is wrong or missing, then press Enter to accept.`;
  return boxes.length ? "When every object has a box, press Enter. Until then the model does not learn from this photo." : "Drag a box around each object. If there is none, press E.";
}

function draw() {
  const shown = photo?.value.boxes ?? [];
  const counts = new Map(status.classes);
  classes = [...new Set([...classes, ...counts.keys(), ...shown.map((box) => box.label)])];
  chosenClass ??= classes[0] ?? null;
  const captionOf = (box) => box.label + (box.draft ? "?" : box.ignore ? " (ignored)" : "");
  editor.set(shown.map((box) => ({ box: box.box, colour: colourOf(classes.indexOf(box.label)), caption: captionOf(box), dashed: box.draft })));
  const rowOf = (name, n) =>
    el("button", { className: name === chosenClass ? "item chosen" : "item", onclick: () => choose(name) },
      dot(colourOf(n)), el("span", {}, name), el("small", {}, counts.get(name) ?? 0), n < 9 ? el("kbd", {}, n + 1) : "");
  $("classes").replaceChildren(...(classes.length ? classes.map(rowOf) : [el("p", {}, "Draw your first box, and name it.")]));
  const done = states.filter((state) => state === "done" || state === "empty").length;
  $("progress").textContent = `${done} of ${names.length} done`;
  Object.assign($("bar"), { max: names.length, value: done });
  $("name").textContent = names[photo?.number] ?? "";
  $("hint").textContent = hint();
  button("remove").disabled = editor.selected < 0;
  button("reopen").hidden = !photo?.value.done;
  button("rename").disabled = chosenClass === null;
  drawModel();
  list.draw();
}

function drawModel() {
  const scored = status.rounds.filter((round) => round.ap !== null);
  const [last, labelled] = [status.rounds.at(-1), states.filter((state) => state === "done").length];
  $("score").hidden = !scored.length;
  $("score").replaceChildren(scored.at(-1)?.ap.toFixed(2) ?? "", el("small", {}, " held-out AP; 1 is perfect"));
  const bar = ({ photos, ap }) => el("div", { title: `${ap.toFixed(2)} from ${photos} photos`, style: { height: `${100 * ap}%` } });
  $("rounds").replaceChildren(...scored.slice(-20).map(bar));
  const sentences = [
    status.error && `Training failed. ${status.error}`,
    last && `It has learned from ${counted(last.photos, "photo")}${last.photos < 25 ? ", so the score is rough" : ""}.`,
    status.training && `It is learning from ${counted(status.training, "photo")}. You can go on meanwhile.`,
    !last && !status.training && `Once ${folder.least} photos with boxes are done, it starts to learn, and then drafts boxes for you.`,
    status.drafter === "given" && "Drafts come from the model that you named, until yours is as good.",
    status.saving && "It will be saved when it has learned from all your photos.",
  ];
  $("model").textContent = sentences.filter(Boolean).join(" ");
  button("saveModel").disabled = !labelled || status.saving;
  $("how").hidden = !status.command || status.saving;
  if ($("command").textContent !== status.command) $("command").textContent = status.command;
}

async function saveModel() {
  await saver.settle();
  status = await call("POST", "model");
  draw();
}

async function end() {
  await saver.settle();
  if (status.saving) return notice("The model is not saved yet. Wait for that, or press Ctrl-C in the terminal.", 8);
  await finish("Your labels are saved beside the photos.");
}

const nextClass = (way) => choose(classes.at((classes.indexOf(chosenClass) + way) % classes.length));
bind(
  {
    done: ["Enter", "Accept all boxes, and go on to another photo", (event) => event.repeat || markDone(false)],
    empty: ["E", "Mark the photo as having no objects", (event) => event.repeat || markDone(true)],
    reopen: ["U", "Mark the photo as not done", () => photo?.value.done && change({ done: false })],
    previous: ["A", "The photo before, in the list", () => step(-1)],
    next: ["D", "The next photo in the list", () => step(1)],
    ...editor.actions,
    remove: ["Delete", "Delete the box", remove],
    pick: ["1-9", "Pick a class, also for the selected box", (event) => choose(classes[event.key - 1])],
    nextClass: ["X", "Pick the next class", () => nextClass(1)],
    addClass: ["C", "Add a class, also for the selected box", () => addClass("Name the new class", true)],
    rename: ["R", "Rename the picked class in every photo", rename],
    ...history.actions,
    ...editor.view.actions,
    saveModel: ["M", "Train on all photos that are done, and save the model", saveModel],
    finish: ["Q", "End the command", end],
  },
  [...boxes.MOUSE, ...view.MOUSE],
);

$("title").textContent = folder.title;
await saver.flush();
draw();
await open(suggestion() ?? 0, () => suggestion() ?? (wanted + 1 < names.length ? wanted + 1 : undefined));
poll(1, async () => {
  if (saver.failed) return false; // its own message says more
  const before = status;
  status = await call("GET", "status");
  if (JSON.stringify(status) === JSON.stringify(before)) return false;
  draw();
  if (photo && !photo.value.boxes.length) await addDraft();
  lookAhead();
});
