// The chart of denials: a stacked bar for each period, a colour for each layer.

export const layers = ["parser", "policy", "approval", "channel", "tool", "egress", "limit", "seccomp", "sandbox"];

function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// roundStep returns 1, 2 or 5 times a power of ten, so that four steps cover most.
function roundStep(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most / 4, 1)));
  return [1, 2, 5, 10].map((m) => m * power).find((step) => 4 * step >= most);
}

export function drawChart(svg, denials) {
  const series = layers.filter((layer) => denials.layers[layer]).map((layer) => [layer, denials.layers[layer]]);
  const periods = 24;
  const totals = Array.from({ length: periods }, (_, i) => series.reduce((sum, [, counts]) => sum + counts[i], 0));
  const step = roundStep(Math.max(...totals));
  const top = step * Math.max(Math.ceil(Math.max(...totals) / step), 1);

  const left = 34, bottom = svg.clientHeight - 20;
  const slot = (svg.clientWidth - left) / periods;
  const y = (count) => bottom - (count / top) * (bottom - 8);
  const from = Date.parse(denials.from), span = Date.parse(denials.to) - from;
  const days = span > 2 * 86400e3;
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }, date = { month: "short", day: "numeric" };
  const start = (i, format) => new Date(from + (span * i) / periods).toLocaleString([], format);

  const parts = [];
  for (let count = 0; count <= top; count += step) {
    parts.push(
      shape("line", { x1: left, x2: svg.clientWidth, y1: y(count), y2: y(count) }),
      shape("text", { x: left - 7, y: y(count) + 4, "text-anchor": "end" }, count.toLocaleString([], { notation: "compact" })));
  }
  for (let i = 0; i < periods; i++) {
    const x = left + i * slot;
    if (i % 4 === 0) parts.push(shape("text", { x: x + 2, y: bottom + 15 }, start(i, days ? date : clock)));
    let below = 0;
    for (const [layer, counts] of series.filter(([, counts]) => counts[i] > 0)) {
      const bar = { x: x + slot * 0.12, width: slot * 0.76, y: y(below + counts[i]), height: y(below) - y(below + counts[i]) };
      const title = `${layer}: ${counts[i].toLocaleString()}, from ${start(i, { ...date, ...clock })}`;
      parts.push(shape("rect", { ...bar, "data-layer": layer }, shape("title", {}, title)));
      below += counts[i];
    }
  }
  svg.replaceChildren(...parts);
  svg.setAttribute("aria-label", `Denials in ${periods} equal periods, the oldest first: ${totals.join(", ")}`);
}
