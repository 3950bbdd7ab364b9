// Denials, counted. Every number is a link to exactly the records that it counts.

import { $, h } from "/dom.js";
import { address } from "/page.js";
import { chart } from "/chart.js";
import { chips, countedFields, moment, timeChoice, withBothEnds } from "/filters.js";
import { counted, number } from "/format.js";
import { heading, loading, section } from "/parts.js";

const lists = { agent: "Agents", rule: "Rules", program: "Programs", person: "People", host: "Hosts" };
const shortList = 6;

// count passes on the counts. Unless some are shown already, it first passes on what
// could be counted at once.
export async function count(page, query, shown, take) {
  const quick = !shown && (await page.get("denials", query));
  if (quick) take(quick);
  page.show();
  if (!quick || quick.unfinished) take(await page.get("denials", { ...query, patient: "" }));
}

export default function denials(page) {
  const { params } = page;
  params.since ||= "24h";
  let counts;
  page.load(() => count(page, withBothEnds(params), counts, (fresh) => (counts = fresh)), { when: "record", rest: 1000 });

  const rowsOf = (more) => address("log", { ...params, denials: "", since: counts.from, until: counts.to, before: counts.before, ...more });

  function tally(field, { name, count: n }, most) {
    return h("li", { key: name },
      h("a", { href: rowsOf({ [field]: name }), "data-count": n }, name ? h("code", { title: name }, name) : h("span.muted", `no ${field}`), h("span", number(n))),
      params[field] === undefined && h("a.only", { href: address("denials", { ...params, [field]: name }), "aria-label": `Count only ${name || `those with no ${field}`}` }, "only"),
      h("meter", { max: most, value: n, "aria-hidden": "true" }));
  }

  function list([field, title]) {
    const tallies = counts.top[field].filter(({ name }) => name || (field !== "person" && field !== "host"));
    const draw = (some) => h("ol.tallies", some.map((one) => tally(field, one, tallies[0].count)));
    if (!tallies.length) return null;
    return section(`top-${field}`, h("h2", title), draw(tallies.slice(0, shortList)),
      tallies.length > shortList && h("details", h("summary", `The next ${tallies.length - shortList}`), draw(tallies.slice(shortList))));
  }

  page.content = () => [
    heading("Denials", h("div.controls", timeChoice(page, false))),
    chips(page, countedFields),
    !counts ? loading(page) : [
      section("trend", [
        h("h2", h("a", { id: "total", href: rowsOf(), "data-count": counts.total }, counted(counts.total, "denial"))),
        h("span.muted", counts.unfinished ? "so far: older records are still being counted…" : `${moment(counts.from)} to ${moment(counts.to)}`)],
      chart(counts, Math.max($("view").clientWidth - 34, 280), rowsOf),
      h("ul.legend", { id: "legend" }, counts.top.layer.map(({ name, count: n }) =>
        h("li", { key: name }, h("a", { href: rowsOf({ layer: name }), "data-layer": name, "data-count": n }, `${name} `, h("b", number(n))))))),
      h("div.grid", { key: "lists" }, Object.entries(lists).map(list)),
    ],
  ];
}
