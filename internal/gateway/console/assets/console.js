// Whatever comes from the service is put on the page as text, never as markup.

import { drawChart, layers } from "/chart.js";

const maxRows = 200;
const $ = (id) => document.getElementById(id);

function element(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

const button = (className, onclick, ...children) => element("button", { type: "button", className, onclick }, ...children);

// show draws a list again only if it has changed, so that focus and selection stay.
const shown = new Map();
function show(id, items, draw) {
  const state = JSON.stringify(items);
  if (shown.get(id) === state) return;
  shown.set(id, state);
  $(id).replaceChildren(...items.map(draw));
}

function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

// Signing in leaves the key in the address, where it must not stay.
if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", "/");
}

async function get(path, params) {
  const response = await fetch(`/api/${path}?${new URLSearchParams(params)}`, {
    headers: { "X-Console-Key": localStorage.getItem("key") },
  }).catch(() => {
    throw new Error("The service does not answer, so this page is out of date. After a restart, get a new link with: supervisor console");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// job makes a function that runs work, once at a time, and shows its failure.
// Its method `paced` rests twenty times as long as the last run took, so that
// an open page costs the service little however long the log is.
const troubles = new Map();
function job(work) {
  let running = false, again = false, rested = 0, timer;
  async function run() {
    again = running;
    if (running) return;
    running = true;
    const start = performance.now();
    await work().then(() => troubles.delete(work), (error) => troubles.set(work, error.message));
    rested = performance.now() + 20 * (performance.now() - start);
    running = false;
    setText("trouble", [...new Set(troubles.values())].join("\n"));
    $("trouble").hidden = troubles.size === 0;
    if (again) run();
  }
  run.paced = () => {
    clearTimeout(timer);
    timer = setTimeout(run, rested - performance.now());
  };
  return run;
}

// The chain

const verify = job(async () => {
  const report = await get("chain");
  const signed = report.signed ? `signed up to ${report.signed.toLocaleString()}` : "not signed yet";
  $("chain").className = report.ok ? "good" : "bad";
  setText("chain", report.ok
    ? `✓ Chain intact · ${report.records.toLocaleString()} records · ${signed}`
    : `✗ Chain broken: ${report.problem.reason}`);
});

// Denials

let denials;
const countDenials = job(async () => {
  denials = await get("denials", { span: $("span").value });
  setText("total", denials.total ? denials.total.toLocaleString() : "none");
  drawChart($("chart"), denials);
  const sums = layers.filter((layer) => denials.layers[layer]).map((layer) => [layer, denials.layers[layer].reduce((a, b) => a + b)]);
  show("legend", sums, ([layer, count]) => {
    const choose = button("plain", () => filterLog("", layer), `${layer} `, element("span", { className: "muted" }, count.toLocaleString()));
    choose.dataset.layer = layer;
    return element("li", {}, choose);
  });
  for (const id of ["rules", "programs"]) show(id, denials[id], (tally) => drawTally(tally, denials[id][0].count));
});

function drawTally({ name, count }, most) {
  const layer = name.match(/^\((\w+), no rule\)$/)?.[1];
  const choose = button("plain", () => (layer ? filterLog("", layer) : filterLog(name, "denials")), element("code", { title: name }, name));
  const bar = element("span", { className: "bar" });
  bar.style.width = `${(100 * count) / most}%`;
  return element("li", {}, choose, count.toLocaleString(), bar);
}

// What waits

function showWaiting(waiting) {
  setText("waiting-note", waiting.length ? `${waiting.length}, to settle in a terminal` : "nothing");
  document.title = `${waiting.length ? `(${waiting.length}) ` : ""}agent-supervisor`;
  show("waiting", waiting, ({ kind, summary, command }) => {
    const copy = button("", async () => {
      await navigator.clipboard.writeText(command);
      copy.textContent = "Copied";
      setTimeout(() => (copy.textContent = "Copy"), 1500);
    }, "Copy");
    return element("li", {},
      element("span", { className: "badge" }, kind), element("code", {}, summary),
      element("code", { className: "settle" }, command), copy);
  });
}

// The log

const tone = (row) => (row.layer ? "refused" : row.event === "started" ? "started" : "");
const badge = (row) => element("span", { className: "badge" }, row.layer ? `${row.event} · ${row.layer}` : row.event);
const outcome = (row) => element("span", { className: "outcome" }, row.outcome);

function drawTime(row) {
  const time = new Date(row.time);
  const date = time.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const text = time.toLocaleString([], { ...date, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
  return element("time", { dateTime: row.time, title: `record ${row.seq}, ${row.time}` }, text);
}

function drawRow(row) {
  const cell = (...children) => element("td", {}, ...children);
  const session = row.timeline ? button("plain link", () => openTimeline(row), row.session || "this request") : "";
  return element("tr", { className: tone(row) },
    cell(drawTime(row)), cell(badge(row)), cell(element("code", {}, row.subject), outcome(row)),
    cell(element("span", {}, row.agent)), cell(element("span", {}, row.from)), cell(session));
}

function currentFilter() {
  const which = $("show").value;
  return JSON.stringify({ search: $("search").value.trim(), ...(which === "denials" ? { denials: 1 } : { layer: which }) });
}

let head = 0, headFilter;
const poll = job(async () => {
  const filter = currentFilter(), same = filter === headFilter;
  const live = await get("live", { ...JSON.parse(filter), after: same ? head : 0 });
  showWaiting(live.waiting);
  if (!same) $("log").replaceChildren();
  $("log").prepend(...live.rows.reverse().map(drawRow));
  while ($("log").rows.length > maxRows) $("log").deleteRow(-1);
  const count = $("log").rows.length;
  setText("log-note", count === 0 ? "no record matches" : count === maxRows ? `live, the newest ${count}` : `live, ${count} shown`);
  if (live.head > head) {
    for (const task of [countDenials, verify, refreshTimeline]) task.paced();
  }
  [head, headFilter] = [live.head, filter];
});

function filterLog(search, which) {
  $("search").value = search;
  $("show").value = which;
  poll();
}

// A session's timeline

let timeline;
const refreshTimeline = job(async () => {
  if (!$("timeline").open) return;
  const { rows } = await get("live", timeline.timeline);
  const who = [timeline.agent, timeline.from, rows.length === maxRows && `the newest ${maxRows} records`];
  setText("timeline-note", who.filter(Boolean).join(" · "));
  show("steps", rows, drawStep);
});

function drawStep(row) {
  return element("li", { className: tone(row) },
    drawTime(row), badge(row), element("code", {}, row.subject), outcome(row),
    row.excerpt ? element("pre", {}, row.excerpt) : "");
}

function openTimeline(row) {
  timeline = row;
  setText("timeline-title", row.session ? `Session ${row.session}` : "One request, with no session");
  show("steps", [], drawStep);
  $("timeline").showModal();
  refreshTimeline();
}

// Wiring

$("show").append(...layers.map((layer) => element("option", { value: layer }, `Stopped by ${layer}`)));
$("show").onchange = poll;
$("search").oninput = poll;
$("span").onchange = countDenials;
$("chain").onclick = verify;
$("close").onclick = () => $("timeline").close();
addEventListener("resize", () => denials && drawChart($("chart"), denials));
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === $("search") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  $("search").focus();
});

poll();
verify();
countDenials();
setInterval(poll, 1000);
setInterval(() => {
  if (!document.hidden) for (const task of [countDenials, verify]) task.paced();
}, 15000);
