// The table of benchmarks: each workload's speed as a ratio to its peers'.

const SPEEDS = new Map([
  ["error", ["!", "could not run"]],
  ["wrong", ["✕", "wrong"]],
  ["more_memory", ["▲", "more memory"]],
  ["slower", ["▼", "slower"]],
  ["options_changed", ["◆", "options changed"]],
  ["new", ["+", "new"]],
  ["not_compared", ["–", "not compared"]],
  ["too_noisy", ["~", "too noisy to say"]],
  ["skipped", ["–", "skipped"]],
  ["faster", ["✓", "faster"]],
  ["same", ["✓", "same"]],
]);

function ratioCells({ name, ratio }) {
  const place = Math.min(Math.max(0.5 + Math.log2(ratio.value) / 6, 0), 1);
  return [
    html("td", {}, name),
    html("td", { class: "number" }, html("strong", {}, `${ratio.value.toFixed(2)}×`), " ",
      html("span", { class: "quiet" }, ratio.spread == null ? "on a busy machine" : `± ${(100 * ratio.spread).toFixed(1)}%`)),
    html("td", {}, track(Math.min(place, 0.5), Math.max(place, 0.5), 0.5)),
  ];
}

function workloadRows(outcome) {
  const peers = outcome.timing?.peers.map(ratioCells) ?? [html("td", { colspan: 3 })];
  const rowspan = peers.length;
  const status = SPEEDS.has(outcome.status) ? outcome.status : "error";
  const first = [
    html("th", { scope: "row", rowspan }, breakable(outcome.id)),
    html("td", { rowspan }, outcome.type),
    html("td", { rowspan }, badge(status, null, SPEEDS.get(status)), outcome.findings?.map((finding) => note(finding.message))),
  ];
  return peers.map((cells, i) => html("tr", {}, i === 0 && first, cells));
}

function showBenchmarks(documents) {
  const order = [...SPEEDS.keys()];
  const outcomes = documents
    .flatMap(({ results, devices }) => results.map((outcome) => ({ ...outcome, type: devices?.[outcome.device]?.type ?? outcome.device })))
    .sort((a, b) => order.indexOf(a.status) - order.indexOf(b.status));
  fill($("#benchmarks tbody"), {}, outcomes.map(workloadRows));
  $("#benchmarks").hidden = $("[href='#benchmarks']").hidden = outcomes.length === 0;
}
