// Pictures of a result's `errors`, as docs/reports.md defines them.

const BEYOND_MEASURE = 1e9;
const WIDTH = 300;
const HEIGHT = 118;
// The share of a normal distribution in each of the histogram's bins, from 0 outward.
const NORMAL_SHARES = [0.1915, 0.1499, 0.0918, 0.0441, 0.0165, 0.0049, 0.0011, 0.0002, 0, 0];
const BIN_EDGES = [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 8, "∞"];

const note = (...text) => html("p", { class: "quiet" }, text);

function budgetChart({ errors, measured, baseline }) {
  const { budget } = errors;
  const room = Math.min(Math.max(budget, 1.25), 4);
  const share = budget >= BEYOND_MEASURE ? "past all limits" : budget >= 2 ? `${figure(budget)}× the limit`
    : `${budget > 1 ? Math.ceil(100 * budget) : Math.round(100 * budget)}% of the limit`;
  const rows = [["Budget used", track(0, Math.min(budget / room, 1), 1 / room, budget > 1 ? "past" : ""), share]];

  const scored = errors.histogram.length > 0 && measured.score != null;
  if (scored) {
    const top = Math.max(1.25, measured.score, baseline?.score ?? 0);
    const row = (name, score, kind) => [name, track(0, score / top, 1 / top, kind), `${figure(score)}× predicted`];
    rows.push(row("RMS error", measured.score));
    if (baseline?.score != null) rows.push(row("In the baseline", baseline.score, "stored"));
  }
  return html("figure", { id: "budget" },
    html("div", { class: "bars" }, rows.map(([name, bar, value]) =>
      [html("span", {}, name), bar, html("strong", { class: "number" }, value)])),
    budget > 0.9 && budget <= 1 && note("Witnesses raise a limit only once it is passed, so there may be more room."),
    scored && baseline?.score == null && note("No baseline holds a score for these inputs."),
    errors.map.length === 0 && budget === 0 && note("Every element is the one result that the contract allows."));
}

function histogramChart({ histogram }) {
  const total = histogram.reduce((a, b) => a + b, 0);
  const half = histogram.length / 2;
  const outward = (i) => (i < half ? half - 1 - i : i - half);
  const top = Math.max(NORMAL_SHARES[0], ...histogram.map((count) => count / total));
  const step = WIDTH / histogram.length;
  const y = (share) => HEIGHT - (share / top) * (HEIGHT - 2);

  const bars = histogram.map((count, i) => {
    const height = count === 0 ? 0 : Math.max(HEIGHT - y(count / total), 2); // One error still shows.
    const range = `${BIN_EDGES[outward(i)]} to ${BIN_EDGES[outward(i) + 1]}σ ${i < half ? "toward" : "away from"} zero`;
    return svg("rect", { class: outward(i) === half - 1 ? "bin past" : "bin", x: i * step + 1, y: HEIGHT - height, width: step - 2, height },
      svg("title", {}, `${counted(count, "error")} of ${range}`));
  });
  const predicted = histogram.map((_, i) => `${(i + 0.5) * step},${y(NORMAL_SHARES[outward(i)])}`);
  const ticks = ["−4", "−2", "0", "2", "4"];
  const past = histogram[0] + histogram.at(-1);
  const summary = `${counted(total, "error")}, ${past === 0 ? "none" : number(past)} past 8σ.`;
  return html("figure", { id: "histogram" },
    html("figcaption", {}, "Errors, in predicted σ"),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT + 18}`, role: "img", "aria-label": summary },
      svg("path", { class: "rule", d: `M0 ${HEIGHT}H${WIDTH}M${WIDTH / 2} 0V${HEIGHT}` }),
      bars,
      svg("polyline", { class: "predicted", points: predicted.join(" ") }),
      ticks.map((label, i) => svg("text", { x: (2 + 4 * i) * step, y: HEIGHT + 14.5 }, label))),
    note(summary, " Left is toward zero; the dashed bell is the prediction."));
}

// Errors that fail are also struck through, and undecided elements dotted.
function mapCell(mark, x, y, width, height) {
  const fails = mark === "8" || mark === "x";
  const colour = fails ? "var(--red)" : /[0-7]/.test(mark)
    ? `color-mix(in oklab, var(--warm) ${(100 * mark) / 7}%, var(--cool))` : "var(--inset)";
  const [cx, cy, r] = [x + width / 2, y + height / 2, Math.min(width, height, 9) / 3];
  const slash = (sign) => `M${cx - r} ${cy + sign * r}l${2 * r} ${-2 * sign * r}`;
  return [
    svg("rect", { x, y, width, height, style: `fill: ${colour}`, "shape-rendering": "crispEdges", "data-mark": mark }),
    fails && svg("path", { class: "stroke", d: slash(1) + (mark === "x" ? slash(-1) : "") }),
    mark === "?" && svg("circle", { class: "dot", cx, cy, r: r / 1.5 }),
  ];
}

function mapChart({ map, rows, columns, output }) {
  const [width, height] = [WIDTH / map[0].length, HEIGHT / map.length];
  const marks = map.join("");
  const failing = marks.replace(/[^8x]/g, "").length;
  const key = [["0", "<1σ"], ["7", "7σ"], ["8", ">8σ"], ["x", "past bound"], ["?", "undecided"]]
    .filter(([mark]) => /[07]/.test(mark) || marks.includes(mark))
    .slice(-4); // No more fit.
  let x = 0;
  const legend = key.map(([mark, label]) => {
    const at = x;
    x += 28 + 6 * label.length;
    return [mapCell(mark, at, HEIGHT + 5, 10, 10), svg("text", { class: "start", x: at + 13, y: HEIGHT + 14.5 }, label)];
  });
  return html("figure", { id: "map" },
    html("figcaption", {}, "Where they lie in ", html("code", {}, output)),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT + 18}`, role: "img", "aria-label": `${failing} of ${marks.length} regions hold an error that is too large.` },
      svg("g", { class: "cells" }, map.map((line, i) => [...line].map((mark, j) => mapCell(mark, j * width, i * height, width, height)))),
      legend),
    note(`${counted(rows, "row")} by ${counted(columns, "column")}. A cell shows its largest error.`));
}
