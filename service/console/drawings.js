// Charts and the partitions' tracks. They stretch to any width, so their text is outside them.

import { empty, h, svg, table } from "./dom.js";
import { clock, count, short } from "./format.js";

const MOST_PARTITIONS = 64;
const percent = (share) => `${(100 * share).toFixed(2)}%`;

function roundUp(number) {
  const step = 10 ** Math.floor(Math.log10(number));
  return step * [1, 2, 4, 6, 8, 10].find((factor) => factor * step >= number);
}

// `name` is the member of a point that is drawn. The line breaks where that is not known.
export function chart(title, name, points) {
  const known = points.filter((point) => point[name] != null);
  if (known.length < 2) {
    const why = name === "lag" && points.length > 1 ? "Kafka's lag shows after the handoff" : "Nothing to draw yet";
    return [h("h2", {}, title), h("div", { class: "chart none" }, why)];
  }
  const [start, end] = [points[0].time, points.at(-1).time];
  const top = roundUp(Math.max(2, ...known.map((point) => point[name])));
  const stretches = [[]];
  for (const point of points) {
    if (point[name] == null) stretches.push([]);
    else stretches.at(-1).push([(100 * (point.time - start)) / (end - start), 100 - (100 * point[name]) / top]);
  }
  const shapes = stretches.filter((own) => own.length).map((own) => [
    svg("polygon", { points: [[own[0][0], 100], ...own, [own.at(-1)[0], 100]].join(" ") }),
    svg("polyline", { points: own.join(" ") }),
  ]);
  const label = `${title}, now ${count(known.at(-1)[name])}`;
  return [
    h("h2", {}, title),
    h("div", { class: `chart ${name}` },
      h("div", { class: "scale" }, [top, top / 2, 0].map((value) => h("span", {}, short(value)))),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
        [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 100, y1: y, y2: y })), shapes),
      h("div", { class: "times" }, h("span", {}, clock(start)), h("span", {}, clock(end)))),
  ];
}

function track(own) {
  const logStart = own.log_start ?? own.cut ?? own.position;
  const offsets = [own.first, own.cut, logStart, own.log_end, own.position].filter((offset) => offset != null);
  const [low, high] = [Math.min(...offsets), Math.max(...offsets)];
  const share = (offset) => (offset - low) / Math.max(1, high - low);
  const span = (kind, y, from, to) =>
    from != null && to > from && svg("rect", { class: kind, x: percent(share(from)), width: percent(share(to) - share(from)), y, height: 7, rx: 3.5 });
  const read = (end) => Math.min(own.position ?? -1, end);
  const label = `archive from ${count(own.first)}, cut at ${count(own.cut)}, log from ${count(logStart)} to ${count(own.log_end)}`;
  return svg("svg", { class: "track", role: "img", "aria-label": label },
    svg("title", {}, label),
    span("archive unread", 5, own.first, own.cut),
    span("archive", 5, own.first, read(own.cut ?? Infinity)),
    span("log unread", 16, logStart, own.log_end),
    span("log", 16, own.cut ?? logStart, own.cut == null && own.first != null ? null : read(Infinity)),
    own.cut != null && svg("line", { class: "cut", x1: percent(share(own.cut)), x2: percent(share(own.cut)), y1: 0, y2: 28 }),
    own.position != null && svg("circle", {
      class: "position", cx: percent(share(own.position)), r: 5,
      cy: own.first != null && own.position < (own.cut ?? Infinity) ? 8.5 : 19.5,
    }));
}

export function partitions(all, hasPositions) {
  const legend = [["archive", "Archive"], ["log", "Kafka's log"], ["cut", "Cut"], hasPositions && ["position", "Position"]];
  const heading = h("div", { class: "heading" }, h("h2", {}, "Partitions"),
    h("ul", { class: "legend" }, legend.filter(Boolean).map(([kind, name]) => h("li", { class: kind }, name))));
  if (!all.length) return [heading, empty("No partitions to show", h("p", {}, "They appear once a job that has offsets commits."))];
  const columns = [
    ["Partition", (own) => `${own.topic}/${own.partition}`],
    ["Offsets", track, "grow"],
    ["Cut", (own) => count(own.cut), `number ${hasPositions ? "wide" : ""}`],
    hasPositions && ["Position", (own) => count(own.position), "number wide"],
    hasPositions && ["Lag", (own) => count(own.lag), "number"],
  ];
  const isCut = all.length > MOST_PARTITIONS;
  const shown = isCut ? all.toSorted((a, b) => (b.lag ?? 0) - (a.lag ?? 0)).slice(0, MOST_PARTITIONS) : all;
  const more = isCut && h("p", { class: "note" }, `These are the ${MOST_PARTITIONS} that lag most, of ${count(all.length)}.`);
  return [heading, table(columns.filter(Boolean), shown), more];
}
