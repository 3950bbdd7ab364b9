// A page is one view at one address. Once another is opened, nothing of it reaches the screen.

import { $, draw, h } from "/dom.js";
import { get, service } from "/service.js";

// address leaves out the parameters that are undefined. An empty one is a value.
export function address(path, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value !== undefined)).toString();
  return `#/${path}${query && "?"}${query}`;
}

// A job runs once at a time. Unless it is hurried, it then rests ten times as long as it
// took, so that an open page costs the service little.
export class Job {
  #running = false;
  #again = false;
  #rested = 0;
  #timer;

  constructor(work, rest = 0) {
    Object.assign(this, { work, rest });
  }

  async run() {
    clearTimeout(this.#timer);
    this.#again = this.#running;
    if (this.#running) return;
    this.#running = true;
    const start = performance.now();
    await this.work();
    this.#rested = performance.now() + Math.max(Math.min(10 * (performance.now() - start), Math.max(10 * this.rest, 3000)), this.rest);
    this.#running = false;
    if (this.#again) this.run();
  }

  soon() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => (this.#running ? this.soon() : this.run()), this.#running ? 200 : this.#rested - performance.now());
  }
}

export class Page {
  #closed = new AbortController();
  #jobs = [];
  #troubles = new Map();

  constructor(view, id, params) {
    Object.assign(this, { view, id, params, content: () => [] });
  }

  get = (path, params) => get(path, params, this.#closed.signal);

  // show draws the page again, from `content`.
  show = () => {
    if (this.#closed.signal.aborted) return;
    const troubles = [...new Set(this.#troubles.values())];
    draw($("view"), h("div", { key: this.view, id: this.view }, troubles.map((text) => h("p.notice.bad", { key: "trouble" }, text)), this.content()));
  };

  get failed() {
    return this.#troubles.size > 0;
  }

  // load runs work now, and again `when` a "record" is written or at each "pulse". It
  // returns a function that runs it at once.
  load(work, { when, rest } = {}) {
    const job = new Job(async () => {
      if (this.#closed.signal.aborted) return;
      try {
        await work();
        this.#troubles.delete(job);
      } catch (error) {
        // The pulse reports a service that does not answer, and has this tried again.
        if (error.status && error.status !== 401) this.#troubles.set(job, error.message);
        else if (error.status || error.name === "AbortError" || /fetch|network|load failed/i.test(error.message)) job.missed = true;
        else reportError(error);
      }
      this.show();
    }, rest);
    this.#jobs.push(Object.assign(job, { when }));
    job.run();
    return () => job.run();
  }

  hear(news) {
    for (const job of service.state === "live" ? this.#jobs : []) {
      const due = job.missed || (job.when === "pulse" && !document.hidden) || (job.when && news);
      job.missed = false;
      if (due) job.soon();
    }
  }

  // go opens the view with other parameters. `quietly` makes no entry in the history.
  go(changes, quietly) {
    const next = address([this.view, this.id].filter(Boolean).join("/"), { ...this.params, ...changes });
    if (quietly) location.replace(next);
    else location.hash = next;
  }

  close() {
    this.#closed.abort();
  }
}
