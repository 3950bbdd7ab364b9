// What several views show.

import { h, toast } from "/dom.js";
import { service } from "/service.js";
import { address } from "/page.js";
import { clock, day } from "/format.js";

export const heading = (title, ...beside) => h("div.heading", { key: "heading" }, h("h1", title), beside);
export const section = (key, title, ...content) => h("section.card", { key, id: key }, title && h("div.heading", title), content);
export const loading = (page) => !page.failed && h("p.empty", { key: "loading" }, "Loading…");
export const badge = (text, tone) => h("span.badge", { class: tone }, text);

export const factList = (facts) => h("dl.facts", facts.filter((fact) => fact?.value).map(({ name, value }) => [h("dt", name), h("dd", value)]));

export const storyOf = ({ agent, channel, sender, session }) => address("story", { session, agent, channel, sender });

// whose says in one line who something belongs to.
export function whose(owner) {
  const from = [owner.channel, owner.sender].filter(Boolean).join(":");
  return h("span.whose", h("b", owner.agent), owner.person && h("span", owner.person), from && h("span", from),
    owner.session && h("a", { href: storyOf(owner), title: "This session's story" }, owner.session));
}

export const copyButton = (text) => h("button", {
  onclick: () => navigator.clipboard.writeText(text).then(() => toast("Copied."), () => toast("The browser did not let it be copied. Select it instead.", "bad")),
}, "Copy");

export const toCopy = (text) => h("div.copy", h("pre", { tabindex: 0 }, text), copyButton(text));

export const toneOf = (row) => (row.layer ? "bad" : row.status === "waiting" || row.failed ? "wait" : row.event === "started" ? "good" : "");
export const eventBadge = (row) => badge(row.layer && row.layer !== row.event ? `${row.event} · ${row.layer}` : row.event, toneOf(row));
export const timeOf = (row) => h("time", { datetime: row.time, title: `${day(row.time)}, record ${row.seq}` }, clock(row.time));

// byDay puts the date before the first item, and wherever it changes.
export function byDay(items, timeOfItem, drawItem) {
  let last;
  return items.map((item) => {
    const date = day(timeOfItem(item)), changed = date !== last;
    last = date;
    return [changed && h("li.day", { key: date }, date), drawItem(item)];
  });
}

export const rowList = (rows, marked) => h("ol.rows", { key: "rows" }, byDay(rows, (row) => row.time, (row) =>
  h("li.row", { key: row.seq, "data-seq": row.seq, class: row.seq === marked && "marked" }, timeOf(row), h("span", eventBadge(row)),
    h("a.what", { href: `#/record/${row.seq}` },
      row.target && h("code", row.target), row.subject && h("code", { class: row.target && "muted" }, row.subject),
      row.cut && h("span.cut", "cut here: open the record for all of it"), h("span.muted", row.outcome || (row.subject ? "" : "open"))),
    h("span.whose", row.agent && h("b", row.agent), row.person && h("span", row.person), row.from && h("span", row.from),
      row.timeline && h("a", { href: `#/story?${row.timeline}`, title: "Its story" }, row.session || "story")))));

// follow keeps the newest rows that match. A search of a long log comes in parts.
export function follow(page, query, most) {
  const found = { rows: [], next: 0, done: false };
  let read = 0; // up to this record
  page.load(async () => {
    const head = service.head.seq;
    if (found.done) {
      const after = Math.max(read, found.rows[0]?.seq ?? 0, query().after ?? 0);
      const fresh = await page.get("records", { ...query(), most, after, patient: "" });
      read = head;
      // A row that has the focus is not pushed off the end.
      const room = document.activeElement.closest(".rows, .steps") ? 5 * most : most;
      const all = fresh.next ? fresh.rows : [...fresh.rows, ...found.rows];
      found.rows = all.slice(0, room);
      found.next = all.length > room ? all[room - 1].seq : fresh.next || found.next;
    }
    while (!found.done) {
      const part = await page.get("records", { ...query(), most: most - found.rows.length, ...(found.next && { before: found.next }) });
      if (!found.next) read = head;
      found.rows.push(...part.rows);
      found.next = part.next;
      found.done = !part.unfinished || found.rows.length >= most;
      page.show();
    }
  }, { when: "record" });
  return found;
}
