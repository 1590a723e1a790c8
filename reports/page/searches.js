// What each search covered: for each size, how many cases passed where, and where the path changes.

const OCTAVES = 19;
const STRIP = 44;

function sizeChart(name, { low, high, cases }, changes) {
  const step = WIDTH / Math.max(OCTAVES, cases.length);
  const top = Math.log2(1 + Math.max(...cases));
  const bars = cases.map((count, n) => {
    const height = (STRIP * Math.log2(1 + count)) / top;
    return svg("rect", { class: "bin", x: n * step + 1, y: STRIP - height, width: step - 2, height },
      svg("title", {}, `${counted(count, "case")} with ${name} from ${number(2 ** n)} to ${number(2 ** (n + 1) - 1)}`));
  });
  const thresholds = [...new Set(changes.filter((change) => change.size === name).map((change) => change.from))];
  const marks = thresholds.map((size) =>
    svg("path", { class: "predicted", d: `M${Math.log2(size) * step} 0V${STRIP + 4}` },
      svg("title", {}, `Another path from ${name} = ${number(size)}`)));
  const summary = `${name}: ${number(low)} to ${number(high)}`;
  return html("figure", {},
    html("figcaption", {}, summary),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${STRIP + 18}`, role: "img", "aria-label": summary },
      svg("path", { class: "rule", d: `M0 ${STRIP}H${WIDTH}` }), bars, marks,
      [0, 4, 8, 12, 16].map((n) => svg("text", { class: "start", x: n * step, y: STRIP + 14.5 }, number(2 ** n)))));
}

function pathList(paths) {
  const all = Object.values(paths).sort((a, b) => b.cases - a.cases);
  const shared = (op) => all.every((path) => path.ops.includes(op));
  return html("details", {}, html("summary", {}, counted(all.length, "path"), ", and what sets each apart"),
    html("ul", {}, all.map(({ cases, announced, ops }) => html("li", {}, counted(cases, "case"), " ",
      html("span", { class: "quiet" }, [...announced, ...ops.filter((op) => !shared(op))].join(", "))))));
}

function showSearches(searches) {
  fill($("#searches"), {}, searches.map(({ headline, details, sizes, changes, paths }) => [
    html("h3", {}, headline),
    html("div", { class: "columns" }, Object.entries(sizes).map(([name, covered]) => sizeChart(name, covered, changes))),
    html("dl", {}, details.map(([label, text]) => [html("dt", {}, label), html("dd", {}, text)])),
    Object.keys(paths).length > 1 && pathList(paths),
  ]), note("Bars count the cases that passed; both axes are logarithmic. The path changes at a dashed line."));
  $("#searches").hidden = $("[href='#searches']").hidden = searches.length === 0;
}
