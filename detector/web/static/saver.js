// Sends edits to the server, and says "Saved" only once they are on disk.
//
// Each request has the value that this tab last saw, and what it has made of it. The server applies
// that difference to the file, so a second tab or another program loses nothing. Until then the
// edit is also in the browser's storage, from which the next start of the command takes it.

import { $, Stopped, call, coalesced, notice } from "./page.js";

const RETRY_SECONDS = 2;

/** Write a value so that the order of its keys and of its listed objects does not matter. */
export function canonical(value) {
  if (Array.isArray(value)) {
    const items = value.map(canonical);
    return `[${value.some((item) => typeof item === "object") ? items.sort() : items}]`;
  }
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  return `{${Object.keys(value).sort().map((key) => `${key}:${canonical(value[key])}`)}}`;
}

export class Saver {
  pending = new Map();
  failed = false;
  flush = coalesced(() => this.sendAll());

  /** `onSaved` gets the item's number, the server's answer, and whether that had others' edits. */
  constructor(key, names, route, onSaved) {
    Object.assign(this, { key, names, route, onSaved });
    for (const stored of Object.keys(localStorage).filter((name) => name.startsWith(`${key}/`))) {
      const number = names.indexOf(stored.slice(key.length + 1));
      if (number >= 0) this.pending.set(number, JSON.parse(localStorage[stored]));
    }
    if (this.pending.size) notice("Edits that were left unsaved last time have been taken up again.", 8);
    addEventListener("beforeunload", (event) => this.pending.size && event.preventDefault());
  }

  /** Return an item's value with this tab's unsaved edits, if it has any. */
  unsaved(number) {
    return this.pending.get(number)?.mine;
  }

  save(number, base, mine) {
    this.keep(number, { base: this.pending.get(number)?.base ?? base, mine });
    this.say();
    return this.flush();
  }

  /** Wait until all is on disk, or fail. */
  async settle() {
    await this.flush();
    if (this.pending.size) throw new Error($("notice").textContent);
  }

  keep(number, edit) {
    const stored = `${this.key}/${this.names[number]}`;
    if (edit) this.pending.set(number, edit);
    else this.pending.delete(number);
    try {
      if (edit) localStorage.setItem(stored, JSON.stringify(edit));
      else localStorage.removeItem(stored);
    } catch {
      // The storage is full or turned off. The edit is still in this tab.
    }
  }

  async sendAll() {
    let failure = null;
    for (const [number, edit] of [...this.pending]) {
      try {
        const answer = await call("PUT", `${this.route}/${number}`, edit);
        const { mine } = this.pending.get(number);
        this.keep(number, mine === edit.mine ? null : { base: edit.mine, mine });
        const merged = mine === edit.mine && canonical(answer.value) !== canonical(mine);
        if (merged) notice(`Another tab or program had changed ${this.names[number]}. Both sets of changes are kept.`, 12);
        this.onSaved(number, answer, merged);
      } catch (error) {
        failure = error;
      }
    }
    if (failure) {
      const then = failure instanceof Stopped ? "that page will save them" : "it keeps trying";
      notice(`Not saved. ${failure.message} This browser has kept your edits, and ${then}.`);
      clearTimeout(this.retry);
      this.retry = setTimeout(this.flush, 1000 * RETRY_SECONDS);
    } else if (this.failed) notice("Your edits are saved now.", 4);
    this.failed = Boolean(failure);
    this.say();
  }

  say() {
    const text = this.failed ? "Not saved" : this.pending.size ? "Saving…" : "Saved";
    Object.assign($("saved"), { textContent: text, className: text === "Saved" ? "" : "unsaved" });
  }
}
