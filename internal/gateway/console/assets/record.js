// One record, whole: what was tried, what it printed, and for a denial what would allow it.

import { h } from "/dom.js";
import { service } from "/service.js";
import { address } from "/page.js";
import { clock, day, number, size } from "/format.js";
import { eventBadge, factList, follow, heading, loading, rowList, section, toCopy } from "/parts.js";

export default function record(page) {
  const seq = Number(page.id);
  let whole, fix, related, around;

  page.load(async () => {
    whole = await page.get(`records/${page.id}`);
    if (whole.id) related ??= follow(page, () => ({ id: whole.id }), 100);
    page.show();
    if (whole.layer) fix = await page.get(`records/${page.id}/fix`);
  });
  if (seq > 0) page.load(async () => (around = await page.get("records", { after: Math.max(seq - 4, 0), before: seq + 4 })));

  const filter = (name, value = whole[name]) => ({ name, value: value && h("a", { href: address("log", { [name]: value }) }, value) });

  const drawFix = () => section("fix", h("h2", "What would allow it"), !fix ? loading(page) : [
    fix.rule && [h("p", "The rule that refused it, as it is now:"), h("pre.output", { id: "rule" }, fix.rule)],
    h("p", fix.advice), fix.warnings.map((warning) => h("p.notice.wait", warning)), fix.toml && toCopy(fix.toml)]);

  function drawOutput() {
    const result = [whole, ...(related?.rows ?? [])].find((row) => row.excerpt);
    return result && section("printed", h("h2", "Output"), h("pre.output.terminal", { tabindex: 0 }, result.excerpt,
      result.more > 0 && h("span.cut", `cut here: ${size(result.more)} more were not kept`)));
  }

  page.content = () => {
    const problem = service.chain?.problem?.seq === seq && service.chain.problem;
    return [
      heading(`Record ${seq > 0 ? number(seq) : ""}`, whole && [eventBadge(whole), h("span.muted", `${day(whole.time)}, ${clock(whole.time)}`)],
        whole?.timeline && h("a.button.end", { href: `#/story?${whole.timeline}` }, "Its story")),
      problem && h("p.notice.bad", { key: "broken", id: "broken" }, "This is where the chain breaks. Do not trust what this record, or any after it, says."),
      !whole ? loading(page) : [
        section("whole", null,
          whole.target && h("pre.subject", whole.target), whole.subject && h("pre.subject", whole.subject),
          whole.clipped && h("p", h("span.cut", "a field was too long for the log, which does not have all of it")),
          h("p.outcome", { class: whole.layer && "bad" }, whole.layer && whole.reason ? whole.reason : whole.outcome),
          factList([
            whole.rule ? filter("rule") : whole.layer === "policy" && { name: "rule", value: "none admits it" },
            ...["agent", "person", "channel", "sender", "session", "id"].map((name) => filter(name)),
            { name: "started by", value: whole.parent && h("a", { href: address("log", { id: whole.parent }) }, whole.parent) }, ...whole.facts])),
        whole.layer && drawFix(), drawOutput(),
        related?.rows.length > 1 && section("related", h("h2", "Records of the same request"), rowList(related.rows, seq)),
      ],
      (problem || page.failed) && around?.rows.length > 0 && section("around", h("h2", "The records around it"), rowList(around.rows, seq)),
    ];
  };
}
