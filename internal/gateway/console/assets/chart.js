// The chart of denials: a stacked bar for each period, a colour for each layer.

import { h } from "/dom.js";
import { moment } from "/filters.js";
import { minute, number, shortDay } from "/format.js";

export const layers = ["parser", "policy", "approval", "channel", "tool", "egress", "limit", "seccomp", "sandbox"];

const periods = 24, height = 180, left = 36, bottom = height - 22;

// roundStep returns 1, 2 or 5 times a power of ten, so that four steps cover most.
function roundStep(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most / 4, 1)));
  return [1, 2, 5, 10].map((m) => m * power).find((step) => 4 * step >= most);
}

// chart makes each part of a bar a link to its rows, by the address that rowsOf gives.
export function chart(denials, width, rowsOf) {
  const series = Object.entries(denials.layers).sort(([a], [b]) => layers.indexOf(a) - layers.indexOf(b));
  const totals = Array.from({ length: periods }, (_, i) => series.reduce((sum, [, counts]) => sum + counts[i], 0));
  const step = roundStep(Math.max(...totals)), steps = Math.max(Math.ceil(Math.max(...totals) / step), 1);
  const slot = (width - left) / periods, y = (count) => bottom - (count / (step * steps)) * (bottom - 8);

  // The periods are the service's: whole milliseconds, and the last has the rest.
  const from = Date.parse(denials.from), to = Date.parse(denials.to), period = Math.max(Math.floor((to - from) / periods), 1);
  const start = (i) => new Date(i === periods ? to : from + i * period).toISOString();
  const label = to - from > 2 * 86400e3 ? shortDay : minute;

  function bar(i) {
    let below = 0;
    return series.filter(([, counts]) => counts[i] > 0).map(([layer, counts]) => {
      const top = y(below + counts[i]), base = y(below);
      below += counts[i];
      return h("a", { svg: true, key: `${i} ${layer}`, tabindex: -1, "data-count": counts[i], href: rowsOf({ layer, since: start(i), until: start(i + 1) }) },
        h("rect", { x: left + (i + 0.12) * slot, width: slot * 0.76, y: top, height: Math.max(base - top, 1), rx: 1.5, "data-layer": layer },
          h("title", `${layer}: ${number(counts[i])}, from ${moment(start(i))}`)));
    });
  }

  return h("svg", { id: "chart", viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": `Denials in ${periods} equal periods, the oldest first: ${totals.join(", ")}` },
    Array.from({ length: steps + 1 }, (_, i) => [
      h("line", { x1: left, x2: width, y1: y(i * step), y2: y(i * step) }),
      h("text", { x: left - 7, y: y(i * step) + 4, "text-anchor": "end" }, (i * step).toLocaleString("en", { notation: "compact" }))]),
    totals.map((_, i) => [i % (width < 500 ? 6 : 3) === 0 && h("text", { x: left + i * slot + 2, y: bottom + 16 }, label(start(i))), bar(i)]));
}
