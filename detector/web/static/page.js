// What the three uses share: requests, messages, keys, dialogs and the list at the side.
// Users' text goes in only as text nodes, and never as HTML.

export const $ = (id) => document.getElementById(id);
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : noun.endsWith("x") ? "es" : "s"}`;

const COLOURS = ["#4cc38a", "#52a9ff", "#ff8b3e", "#f76bb5", "#f5d90a", "#b18cff", "#3ddbd9", "#ff6369", "#a8d94b"];
export const colourOf = (number) => COLOURS[number % COLOURS.length];

export function el(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  Object.assign(element.style, style);
  element.append(...children);
  return element;
}

export const dot = (colour) => el("i", { style: { background: colour, borderColor: colour } });

export class Stopped extends Error {
  message = "detect has stopped. Run the command again, and use the page that it opens.";
}

async function answer(path, options) {
  const response = await fetch(path, options).catch(() => null);
  if (!response || response.status === 403) throw new Stopped();
  if (response.ok) return response;
  const said = await response.json().catch(() => ({ error: "That failed. The terminal says why." }));
  throw new Error(said.error);
}

export async function call(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await answer(path, { method, headers, body: body && JSON.stringify(body) })).json();
}

export const bitmap = async (path) => createImageBitmap(await (await answer(path)).blob());

let fading;
let ended = false;

/** Show a message over the picture. It goes after `seconds`, and never takes the mouse. */
export function notice(text, seconds = 15) {
  if (ended) return;
  clearTimeout(fading);
  Object.assign($("notice"), { textContent: text, hidden: !text });
  fading = setTimeout(notice, 1000 * seconds, "");
}
addEventListener("unhandledrejection", (event) => notice(event.reason.message));

/** Return a function that asks for `work`. Calls during a run of it are merged into one more run. */
export function coalesced(work) {
  let running = null;
  let again = false;
  async function drain() {
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    again = true;
    return (running ??= drain());
  };
}

/** Call `work` every `seconds`, until it returns true or the page has ended. */
export async function poll(seconds, work) {
  const enough = ended || (await work().catch((error) => notice(error.message)));
  if (!enough) setTimeout(poll, 1000 * seconds, seconds, work);
}

function dialog(title, ...children) {
  const element = el("dialog", {}, el("h2", {}, title), ...children);
  element.addEventListener("close", () => element.remove());
  document.body.append(element);
  element.showModal();
  return element;
}

/** Ask for a name. It gives "" if the user cancels. */
export function ask(title, value = "") {
  return new Promise((resolve) => {
    const input = el("input", { type: "text", value, ariaLabel: title });
    const close = (text) => (element.close(), resolve(text.trim().normalize()));
    const cancel = el("button", { onclick: () => close("") }, "Cancel");
    const accept = el("button", { className: "primary", onclick: () => close(input.value) }, "OK");
    const element = dialog(title, input, el("div", { className: "row" }, cancel, accept));
    element.addEventListener("cancel", () => resolve(""));
    input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      event.stopPropagation();
      close(input.value);
    });
    input.select();
  });
}

/** End the command, and say what follows. */
export async function finish(text) {
  await call("POST", "finish");
  notice("");
  ended = true;
  dialog("Finished", el("p", {}, `${text} You can close this tab.`)).oncancel = () => false;
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Name a key as the tables of actions do: "D", "Ctrl+Z", "Shift+S", "Arrows", "1-9". */
function nameOf(event) {
  if (ARROWS[event.key]) return event.shiftKey ? "Shift+Arrows" : "Arrows";
  if (/^[1-9]$/.test(event.key) && !event.ctrlKey && !event.metaKey) return "1-9";
  const letter = /^[a-z]$/i.test(event.key);
  const key = letter ? event.key.toUpperCase() : ({ Backspace: "Delete", "=": "+", Escape: "Esc" }[event.key] ?? event.key);
  return (event.ctrlKey || event.metaKey ? "Ctrl+" : "") + (event.shiftKey && letter ? "Shift+" : "") + key;
}

/**
 * Give each action its key, its line in the help, and the button whose `data-action` names it.
 * An action is [key, what it does, function]. The function gets the event, and an arrow's direction.
 */
export function bind(given, mouse) {
  const line = ([key, what]) => el("div", {}, what, el("kbd", {}, key));
  const lines = () => [...mouse, ...Object.values(actions)].map(line);
  const close = () => el("div", { className: "row" }, el("button", { onclick: (e) => e.target.closest("dialog").close() }, "Close"));
  const help = () => dialog("Mouse and keys", el("div", { className: "keys" }, ...lines()), close());
  const actions = { ...given, help: ["?", "Show this list", help] };
  for (const element of document.querySelectorAll("[data-action]")) {
    const [key, what, run] = actions[element.dataset.action];
    Object.assign(element, { title: what, onclick: run });
    element.append(el("kbd", {}, key));
  }
  // A clicked button takes no focus, so that Enter keeps its meaning. One reached by Tab does.
  addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
  addEventListener("pointerup", (event) => event.target.type === "range" && event.target.blur());
  addEventListener("keydown", (event) => {
    const own = event.target.matches("button") ? event.key === "Enter" : event.target.matches("input") && ARROWS[event.key];
    if (own || event.altKey || document.querySelector("dialog[open]")) return;
    const action = Object.values(actions).find(([key]) => key === nameOf(event));
    if (!action) return;
    event.preventDefault();
    action[2](event, ARROWS[event.key]);
  });
}

export const button = (action) => document.querySelector(`[data-action=${action}]`);

const ROW = 30; // pixels, as the style sheet has it

/** A list of any length. Only the rows in view exist. */
export class List {
  chosen = -1;

  /** `row` gives a row's children, and `choose` is called with the number of a clicked one. */
  constructor(element, length, row, choose) {
    Object.assign(this, { element, length, row, choose });
    element.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(element);
  }

  show(number) {
    const { scrollTop, clientHeight } = this.element;
    this.chosen = number;
    this.draw();
    if (number * ROW < scrollTop || (number + 1) * ROW > scrollTop + clientHeight) {
      this.element.scrollTop = number * ROW - clientHeight / 2;
    }
  }

  draw() {
    const first = Math.floor(this.element.scrollTop / ROW);
    const end = Math.min(first + Math.ceil(this.element.clientHeight / ROW) + 1, this.length);
    const rows = [el("div", { style: { height: `${this.length * ROW}px` } })];
    for (let n = first; n < end; n++) {
      const className = n === this.chosen ? "item chosen" : "item";
      const onmousedown = () => this.choose(n); // the row may be replaced before a click ends
      rows.push(el("button", { className, onmousedown, tabIndex: -1, style: { top: `${n * ROW}px` } }, ...this.row(n)));
    }
    this.element.replaceChildren(...rows);
  }
}

/** The steps that can be undone, and those that can be done again. */
export class History {
  past = [];
  future = [];

  /** `apply` is called with what a step changed, the value to go to, and the value to come from. */
  constructor(apply) {
    this.actions = {
      undo: ["Ctrl+Z", "Undo", () => this.move(this.past, this.future, (s) => apply(s.what, s.before, s.after))],
      redo: ["Ctrl+Shift+Z", "Redo", () => this.move(this.future, this.past, (s) => apply(s.what, s.after, s.before))],
    };
  }

  add(what, before, after) {
    this.past.push({ what, before, after });
    this.future = [];
  }

  move(from, to, apply) {
    if (!from.length) return;
    to.push(from.pop());
    return apply(to.at(-1));
  }
}
