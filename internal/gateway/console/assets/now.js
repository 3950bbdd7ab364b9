// What is happening now: what waits, what runs, and the latest records.

import { confirm, h } from "/dom.js";
import { act, service } from "/service.js";
import { address } from "/page.js";
import { count } from "/denials.js";
import { withBothEnds } from "/filters.js";
import { duration, number, size } from "/format.js";
import { badge, follow, heading, loading, rowList, section, whose } from "/parts.js";

const samples = 40, endedShown = 5;

export default function now(page) {
  let moment, today, questions = [], output;
  const loads = new Map(); // of each sandbox, in cores
  const watched = page.params.process;

  const reload = page.load(async () => {
    const next = await page.get("now");
    for (const box of next.sandboxes) {
      const before = moment?.sandboxes.find(({ id }) => id === box.id);
      if (before) loads.set(box.id, [...(loads.get(box.id) ?? []), (box.cpu - before.cpu) / secondsBetween(moment.time, next.time)].slice(-samples));
    }
    for (const id of loads.keys()) if (!next.sandboxes.some((box) => box.id === id)) loads.delete(id);
    moment = next;
  }, { when: "pulse" });
  page.load(async () => (questions = (await page.get("waiting")).questions), { when: "record" });
  page.load(() => count(page, withBothEnds({ since: "today" }), today, (counts) => (today = counts)), { when: "record", rest: 1000 });
  const latest = follow(page, () => ({}), 8);

  if (watched) {
    page.load(async () => {
      const box = document.querySelector("#output"), atEnd = !box || box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
      output = await page.get(`processes/${encodeURIComponent(watched)}/output`).catch((error) => {
        if (error.status !== 404) throw error;
        return { ...output, over: true };
      });
      page.show();
      if (atEnd) document.querySelector("#output")?.scrollTo(0, 1e9);
    }, { when: "pulse" });
  }

  async function stop(process) {
    if (!(await confirm("Stop this process?", "Stop", h("pre.subject", process.command), whose(process)))) return;
    await act(`processes/${process.id}/stop`, {}, "Stopped.");
    reload();
  }

  const drawOutput = () => output && h("pre.output.terminal", { key: "output", id: "output", tabindex: 0, "aria-label": "Its output" },
    output.skipped > 0 && h("span.cut", `${size(output.skipped)} came before this`), output.text || (!output.over && h("span.cut", "no output yet")),
    output.over && h("span.cut", "it has ended"));

  const drawProcess = (process) => h("li.process", { key: process.id, "data-id": process.id },
    h("div.line",
      h("a.what", { href: address("story", { request: process.id }) }, h("code", process.command)),
      process.running ? h("span.muted", duration(secondsBetween(process.started, moment.time)))
        : badge(process.exit_code === null ? "ended" : `exit ${process.exit_code}`, process.exit_code ? "wait" : ""),
      process.driven && h("button.watch", { key: "watch", "aria-expanded": String(process.id === watched), onclick: () => page.go({ process: process.id === watched ? undefined : process.id }, true) }, "Output"),
      process.driven && process.running && service.visitor.acts && h("button.danger", { key: "stop", onclick: () => stop(process) }, "Stop")),
    process.id === watched && drawOutput());

  function drawSandbox(box) {
    const inside = moment.processes.filter((process) => process.running && process.sandbox === box.id), load = loads.get(box.id) ?? [];
    const most = Math.max(1, ...load), points = load.map((cores, i) => `${2 * (samples - load.length + i)},${19 - (18 * Math.max(cores, 0)) / most}`);
    return h("li.sandbox", { key: box.id },
      h("div.line", badge(inside.length ? "running" : "idle", inside.length ? "good" : ""), whose(box), h("span.usage", !box.measured ? "not measured: no cgroup" : [
        h("svg.spark", { viewBox: `0 0 ${2 * samples} 20`, "aria-hidden": "true" }, h("polyline", { points: points.join(" ") })),
        h("span", "CPU ", h("b", load.length ? `${Math.round(100 * Math.max(load.at(-1), 0))}%` : "…")), h("span", "memory ", h("b", size(box.memory)))])),
      inside.length > 0 && h("ul", inside.map(drawProcess)));
  }

  const tile = (key, n, name, href, tone) => h("a.card.tile", { key, id: `${key}-count`, href, class: n > 0 && tone, "data-count": n },
    h("b", n === undefined ? "…" : number(n)), name);

  page.content = () => {
    const running = moment?.processes.filter((process) => process.running), ended = moment?.processes.filter((process) => !process.running).reverse() ?? [];
    return [
      heading("Now"),
      h("div.tiles", { key: "tiles" },
        tile("waiting", service.waiting, "waiting", "#/waiting", "wait"),
        tile("running", running?.length, "running", "#/now", "good"),
        tile("denied", today?.total, today?.unfinished ? "denied today, so far" : "denied today", address("log", { denials: "", since: today?.from ?? "today", until: today?.to, before: today?.before }), "bad")),
      questions.length > 0 && section("asked", h("h2", "Waiting for an answer"), h("ul.items", questions.map((question) =>
        h("li.line", { key: question.id }, h("a.what", { href: "#/waiting" }, h("code", question.address || question.command)), whose(question),
          h("a.button", { href: "#/waiting" }, "Review"))))),
      section("sandboxes", h("h2", "Sandboxes"), !moment ? loading(page)
        : moment.sandboxes.length ? h("ul.items", moment.sandboxes.map(drawSandbox)) : h("p.empty", "No session has a sandbox.")),
      watched && moment && !moment.processes.some(({ id }) => id === watched) && section("gone",
        [h("h2", "The process that you watched"), h("a", { href: address("story", { request: watched }) }, "Its story")], drawOutput()),
      ended.length > 0 && section("ended", h("h2", "Detached processes that have ended"),
        h("ul.items", ended.filter(({ id }, i) => i < endedShown || id === watched).map(drawProcess))),
      section("latest", [h("h2", "Latest records"), h("a", { href: "#/log" }, "The whole log")], latest.rows.length ? rowList(latest.rows) : loading(page)),
    ];
  };
}

const secondsBetween = (from, to) => Math.max(Date.parse(to) - Date.parse(from), 1) / 1000;
