// What the browser knows of one run. A record only grows, so each candidate is fetched once.
import { site, source } from "./source.js";

export class Run {
  constructor(key) {
    this.key = key;
    this.home = site.single ? "#" : `#/run/${key}`;
    this.overview = null;
    this.forget();
  }

  forget() {
    this.all = [];
    this.byId = new Map();
    this.roots = [];
  }

  get lastId() {
    return this.all.at(-1)?.id ?? 0;
  }

  href(id) {
    return `${this.home}/candidate/${id}`;
  }

  refresh() {
    return (this.refreshing ??= this.#fetch().finally(() => (this.refreshing = null)));
  }

  async #fetch() {
    const known = this.overview;
    // The server writes each page while the browser reads the one before.
    let [overview, page] = await Promise.all([source.overview(this.key), known ? null : this.#after(this.lastId)]);
    if (known && (known.first_commit !== overview.first_commit || overview.last_id < known.last_id)) this.forget();
    if (!page?.id.length && this.lastId < overview.last_id) page = await this.#after(this.lastId);
    while (page?.id.length) {
      const last = page.id.reduce((a, b) => Math.max(a, b));
      const next = last < overview.last_id ? this.#after(last) : null;
      this.#add(page);
      page = await next;
    }
    this.overview = overview;
    this.best = this.byId.get(overview.progress.at(-1)?.id);
    this.line = this.best ? this.ancestry(this.best) : new Set();
  }

  #after(id) {
    return source.roll(this.key, id);
  }

  #add(page) {
    const columns = Object.entries(page);
    for (const at of [...page.id.keys()].sort((a, b) => page.id[a] - page.id[b])) {
      const candidate = { children: [], parent: null, pace: null, gain: null };
      for (const [name, values] of columns) candidate[name] = values[at];
      this.#link(candidate);
      this.all.push(candidate);
      this.byId.set(candidate.id, candidate);
    }
  }

  // A gain is over the fastest parent; where that was not timed, over its nearest ancestor that was.
  #link(candidate) {
    for (const id of candidate.parents) {
      const parent = this.byId.get(id);
      if (parent && (!candidate.parent || parent.pace > candidate.parent.pace)) candidate.parent = parent;
    }
    const before = candidate.parent?.pace ?? null;
    candidate.pace = candidate.ranked ? candidate.speedup : before;
    candidate.gain = candidate.ranked && before ? candidate.speedup / before : null;
    (candidate.parent?.children ?? this.roots).push(candidate);
  }

  ancestry(candidate) {
    const found = new Set([candidate]);
    for (const each of found) {
      for (const id of each.parents) if (this.byId.has(id)) found.add(this.byId.get(id));
    }
    return found;
  }
}
