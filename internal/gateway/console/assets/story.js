// A story: the records of a session, a task or a request as one tree, the oldest first.

import { h } from "/dom.js";
import { address } from "/page.js";
import { counted, size } from "/format.js";
import { badge, byDay, eventBadge, follow, heading, loading, section, timeOf, whose } from "/parts.js";
import { followStages } from "/changes.js";

const pageSize = 200;

// The records of these events, with one id, are one step.
const stagesOfAStep = new Set(["approval", "started", "result", "interrupted", "declined"]);

const taskSteps = { started: "task", model_call: "model", answered: "answer" };

// tree puts all that a task did under it, each program under the one that started it, and
// whatever else a command did under that command.
function tree(rows) {
  const roots = [], byID = new Map();
  for (const row of rows.toReversed()) {
    const own = row.id ? byID.get(row.id) : undefined;
    if (own && stagesOfAStep.has(row.event)) {
      own.rows.push(row);
      continue;
    }
    const step = { rows: [row], below: [] };
    ((own ?? byID.get(row.parent) ?? byID.get(row.task))?.below ?? roots).push(step);
    if (row.id && !own && (row.event !== "task" || row.status === "started")) byID.set(row.id, step);
  }
  return roots;
}

function drawStep({ rows, below }) {
  const first = rows[0], last = rows.at(-1), subject = first.target || (!first.said && first.subject);
  const runs = last.event === "started", ran = rows.some((row) => row.event === "started") && !last.layer;
  const said = rows.filter((row) => row === last || row.event === "started").map((row) => row.outcome);
  // Each record repeats the rule.
  const outcome = said.map((text, i) => (i < said.length - 1 ? text.replace(/ \[[^\]]*\]$/, "") : text)).join(", ");
  return h("li.step", { key: first.seq, class: last.layer ? "bad" : last.failed ? "wait" : ran && "good" },
    h("div.line", timeOf(first),
      ran ? badge(runs ? "started" : last.failed ? "failed" : "ran", last.failed ? "wait" : "good") : first.event === "task" ? badge(taskSteps[first.status] ?? first.status, "model") : eventBadge(last),
      h("a.what", { href: `#/record/${last.seq}` }, subject && h("code", subject), first.cut && h("span.cut", "cut here"), h("span.muted", outcome))),
    first.said && h("p.said", first.said),
    last.paths && h("p.files", h("code", last.paths)),
    last.excerpt && h("pre.output", last.excerpt, last.more > 0 && h("a.cut", { href: `#/record/${last.seq}` }, `cut here: it printed ${size(last.more)} more`)),
    below.length > 0 && h("ol", below.map(drawStep)));
}

const drawStaged = ({ id, driven, outline }) => h("li.step.wait", { key: id },
  h("div.line", h("time", "now"), badge("staged", "wait"), h("a.what", { href: driven && `#/stage/${id}` }, outline?.summary ?? "Something was written.")),
  h("ul.files", outline?.files.map((file) => h("li", h("span.muted", `${file.action} `), h("code", file.name), " ", file.risk && badge("risky", "bad")))));

export default function story(page) {
  const { params } = page, found = follow(page, () => params, pageSize);
  const ofSession = (stage) => ["session", "agent", "channel", "sender"].every((name) => (params[name] ?? stage[name]) === stage[name]);
  const stages = params.session && !params.before ? followStages(page, ofSession) : { all: [] };
  const title = params.session ? `Session ${params.session}` : params.task ? "A task" : "A request";

  page.content = () => [
    heading(title, found.rows.length > 0 && [whose({ ...found.rows[0], session: params.session ? "" : found.rows[0].session }),
      h("a.end", { href: address("log", params) }, `${found.next ? "The newest " : ""}${counted(found.rows.length, "record")}`)]),
    found.done && found.next > 0 && h("div.actions", { key: "earlier" }, h("a.button", { id: "earlier", href: address("story", { ...params, before: found.next }) }, "Earlier")),
    section("timeline", null, found.rows.length
      ? h("ol.steps", { id: "steps" }, byDay(tree(found.rows), (step) => step.rows[0].time, drawStep), stages.all.map(drawStaged))
      : found.done ? h("p.empty", "No record belongs to it.") : loading(page)),
    params.before && h("div.actions", { key: "newest" }, h("a.button", { href: address("story", { ...params, before: undefined }) }, "Newest")),
  ];
}
