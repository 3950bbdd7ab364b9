// The filters of the log and of the denials, which live in the address.

import { h } from "/dom.js";
import { clock, number, shortDay } from "/format.js";

// Denials can be counted by the first list of fields.
export const countedFields = ["layer", "rule", "program", "agent", "person", "host", "event"];
export const fields = [...countedFields, "channel", "sender", "session", "id", "request", "task"];

const spans = { today: "Today", yesterday: "Yesterday", "2h": "Last 2 hours", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days" };

// midnight is in the browser's zone, so many days from today.
function midnight(days) {
  const now = new Date();
  return +new Date(now.getFullYear(), now.getMonth(), now.getDate() + days);
}

function instant(text) {
  const [, count, unit] = text.match(/^(\d{1,5})([mhd])$/) ?? [];
  if (unit) return Date.now() - count * { m: 60e3, h: 3600e3, d: 86400e3 }[unit];
  if (text === "today" || text === "yesterday") return midnight(text === "today" ? 0 : -1);
  return Date.parse(/^\d{4}-\d\d-\d\d$/.test(text) ? `${text}T00:00` : text);
}

// resolved gives the service the address's times as instants. It refuses what is none.
export function resolved(params) {
  const query = { ...params };
  for (const end of ["since", "until"]) {
    const time = params[end] ? instant(params[end]) : NaN;
    if (!Number.isNaN(time)) query[end] = new Date(time).toISOString();
  }
  return query;
}

// withBothEnds is resolved for a chart, whose bars keep their place as time passes.
export function withBothEnds(params) {
  const since = instant(params.since);
  if (params.until || Number.isNaN(since)) return resolved(params);
  if (params.since === "today") return resolved({ ...params, until: new Date(midnight(1)).toISOString() });
  if (!/^\d+[mhd]$/.test(params.since)) return resolved({ ...params, until: new Date(Math.ceil(Date.now() / 60e3) * 60e3).toISOString() });
  const period = Math.max(Math.round((Date.now() - since) / 24e3), 1) * 1e3, until = (Math.floor(Date.now() / period) + 1) * period;
  return { ...params, since: new Date(until - 24 * period).toISOString(), until: new Date(until).toISOString() };
}

function localInput(page, end, label) {
  const time = new Date(page.params[end] ? instant(page.params[end]) : NaN);
  const value = Number.isNaN(+time) ? "" : new Date(time - time.getTimezoneOffset() * 60e3).toISOString().slice(0, 16);
  const onchange = ({ target }) => page.go({ [end]: target.value ? new Date(target.value).toISOString() : undefined, before: undefined }, true);
  return h("label", { key: end }, label, h("input", { id: end, type: "datetime-local", value, onchange }));
}

// timeChoice offers the usual spans, and two ends for any other.
export function timeChoice(page, anyTime) {
  const { since, until } = page.params;
  const usual = since === "yesterday" ? until === "today" : !until && Object.hasOwn(spans, since);
  const chosen = usual ? since : since || until ? "range" : "";
  const onchange = ({ target: { value } }) => page.go({
    since: value === "range" ? new Date(midnight(-1)).toISOString() : value || undefined, until: value === "yesterday" ? "today" : undefined, before: undefined,
  });
  return [
    h("select", { key: "span", id: "span", "aria-label": "Time", value: chosen, onchange },
      Object.entries({ ...(anyTime && { "": "Any time" }), ...spans, range: "From … to …" }).map(([value, name]) => h("option", { value }, name))),
    chosen === "range" && [localInput(page, "since", "From"), localInput(page, "until", "to")],
  ];
}

// chips shows the filters that have no control of their own. Pressing one removes it.
export function chips(page, names) {
  const words = (name, value) => {
    if (name === "before" || name === "after") return `${name} record ${number(+value)}`;
    return value === "" ? `no ${name}` : [`${name} `, h("code", value)];
  };
  const shown = names.filter((name) => page.params[name] !== undefined);
  return shown.length > 0 && h("ul.chips", { key: "chips", "aria-label": "Filters" }, shown.map((name) =>
    h("li", { key: name }, h("button", { title: "Remove this filter", onclick: () => page.go({ [name]: undefined }) }, h("span", words(name, page.params[name])), " ×"))));
}

export const moment = (time) => `${shortDay(time)} ${clock(time)}`;
