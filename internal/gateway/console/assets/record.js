// One record, whole: what was tried, what it printed, and for a denial what would allow it.

import { h } from "/dom.js";
import { service } from "/service.js";
import { address } from "/page.js";
import { clock, day, number, size } from "/format.js";
import { eventBadge, factList, follow, heading, loading, rowList, section, toCopy } from "/parts.js";

const titles = { stdin: "Input", stdout: "Output", stderr: "Standard error", output: "Output" };

export default function record(page) {
  const seq = Number(page.id);
  let whole, fix, related, around, streams;

  page.load(async () => {
    whole = await page.get(`records/${page.id}`);
    if (whole.id && !related) {
      related = follow(page, () => ({ id: whole.id }), 100);
      page.load(readOutput, { when: "record" });
    }
    page.show();
    if (whole.layer) fix = await page.get(`records/${page.id}/fix`);
  });

  // The output goes with the request's result, which a command that runs has yet to get.
  async function readOutput() {
    if (streams) return;
    const result = whole.event === "result" ? whole : (await page.get("records", { id: whole.id, event: "result", most: 1, after: seq, patient: "" })).rows[0];
    if (result) streams = await page.get(`records/${result.seq}/output`);
  }

  if (seq > 0) page.load(async () => (around = await page.get("records", { after: Math.max(seq - 4, 0), before: seq + 4 })));

  const filter = (name, value = whole[name]) => ({ name, value: value && h("a", { href: address("log", { [name]: value }) }, value) });

  const drawFix = () => section("fix", h("h2", "What would allow it"), !fix ? loading(page) : [
    fix.rule && [h("p", "The rule that refused it, as it is now:"), h("pre.output", { id: "rule" }, fix.rule)],
    h("p", fix.advice), fix.warnings.map((warning) => h("p.notice.wait", warning)), fix.toml && toCopy(fix.toml)]);

  function cut({ name, omitted, trimmed }) {
    if (trimmed) return `cut here: ${size(omitted)}. To see all that was kept: supervisor audit output ${whole.id}`;
    return `cut here: ${size(omitted)} were not kept${name === "output" ? ". Set audit.keep_output to keep more of later commands" : ""}`;
  }

  const drawStream = (stream) => stream.size > 0 && section(`kept-${stream.name}`, [h("h2", titles[stream.name] ?? stream.name), h("span.muted", size(stream.size))],
    h("pre.output.terminal", { tabindex: 0 }, stream.head, stream.omitted > 0 && h("span.cut", cut(stream)), stream.tail));

  page.content = () => {
    const problem = service.chain?.problem?.seq === seq && service.chain.problem;
    return [
      heading(`Record ${seq > 0 ? number(seq) : ""}`, whole && [eventBadge(whole), h("span.muted", `${day(whole.time)}, ${clock(whole.time)}`)],
        whole?.timeline && h("a.button.end", { href: `#/story?${whole.timeline}` }, "Its story")),
      problem && h("p.notice.bad", { key: "broken", id: "broken" }, "This is where the chain breaks. Do not trust what this record, or any after it, says."),
      !whole ? loading(page) : [
        section("whole", null,
          whole.target && h("pre.subject", whole.target), whole.said ? h("p.said", whole.said) : whole.subject && h("pre.subject", whole.subject),
          whole.clipped && h("p", h("span.cut", "a field was too long for the log, which does not have all of it")),
          h("p.outcome", { class: whole.layer && "bad" }, whole.layer && whole.reason ? whole.reason : whole.outcome),
          factList([
            whole.rule ? filter("rule") : whole.layer === "policy" && { name: "rule", value: "none admits it" },
            ...["agent", "person", "channel", "sender", "session", "id"].map((name) => filter(name)),
            { name: "task", value: whole.task && h("a", { href: address("story", { task: whole.task }) }, whole.task) },
            { name: "started by", value: whole.parent && h("a", { href: address("log", { id: whole.parent }) }, whole.parent) }, ...whole.facts])),
        whole.layer && drawFix(), streams?.map(drawStream),
        related?.rows.length > 1 && section("related", h("h2", "Records of the same request"), rowList(related.rows, seq)),
      ],
      (problem || page.failed) && around?.rows.length > 0 && section("around", h("h2", "The records around it"), rowList(around.rows, seq)),
    ];
  };
}
