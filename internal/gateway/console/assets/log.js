// The log: the records that match, the newest first, a page at a time.

import { h } from "/dom.js";
import { address } from "/page.js";
import { layers } from "/chart.js";
import { chips, countedFields, fields, resolved, timeChoice } from "/filters.js";
import { counted } from "/format.js";
import { follow, heading, loading, rowList, section } from "/parts.js";

const pageSize = 100;

export default function log(page) {
  const { params } = page, query = () => resolved(params);
  const found = follow(page, query, pageSize);

  let counts;
  const countable = !params.search && fields.every((name) => params[name] === undefined || countedFields.includes(name));
  if (countable && (params.denials !== undefined || params.layer)) {
    page.load(async () => (counts = await page.get("denials", { ...query(), patient: "" })), { when: "record", rest: 1000 });
  }

  function note() {
    if (counts) return counted(counts.total, "denial") + (counts.records === counts.total ? "" : ` in ${counted(counts.records, "record")}`);
    if (!found.done) return found.rows.length > 0 && "searching older records…";
    return `${found.next ? "the newest " : ""}${counted(found.rows.length, "record")}`;
  }

  const show = ({ target: { value } }) => page.go({
    denials: value === "denials" ? "" : undefined, layer: layers.includes(value) ? value : undefined, before: undefined,
  });
  const search = ({ target: { value } }) => page.go({ search: value.trim() ? value : undefined, before: undefined }, true);

  page.content = () => [
    heading("Log", h("span.muted", { id: "log-note", role: "status" }, note())),
    h("search.controls", { key: "controls" },
      h("input", {
        id: "search", type: "search", placeholder: "Search the whole log  ( / )", "aria-label": "Search the log",
        autocomplete: "off", spellcheck: "false", value: params.search ?? "", oninput: search,
      }),
      h("select", { id: "show", "aria-label": "Which records", value: params.layer ?? (params.denials === undefined ? "all" : "denials"), onchange: show },
        h("option", { value: "all" }, "All records"), h("option", { value: "denials" }, "All denials"),
        layers.map((layer) => h("option", { value: layer }, `Stopped by ${layer}`))),
      timeChoice(page, true)),
    chips(page, [...fields.filter((name) => name !== "layer"), "after", "before"]),
    section("records", null, found.rows.length ? rowList(found.rows) : found.done ? h("p.empty", "No record matches.") : loading(page)),
    h("div.actions", { key: "pages" },
      params.before && h("a.button", { key: "newest", href: address("log", { ...params, before: undefined }) }, "Newest"),
      found.done && found.next > 0 && h("a.button", { key: "older", id: "older", href: address("log", { ...params, before: found.next }), onclick: () => scrollTo(0, 0) }, "Older")),
  ];
}
