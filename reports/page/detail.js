// All that is known of one result.

const MEANINGS = {
  error: "It could not be run as asked, which says nothing of the kernel.",
  unexpected_pass: "The case expects a check to fail, and it passed.",
  less_accurate: "Within its contract, but with larger errors than its baseline.",
  behaviour_changed: "Within its contract, but it does something else than in its baseline.",
  bits_changed: "Within its contract, but with other bits than its baseline.",
  new: "It passed its checks, and has no baseline.",
};

// A list of the pairs whose second is some text.
function facts(pairs) {
  const known = pairs.filter(([, text]) => text);
  return known.length > 0 && html("dl", {}, known.map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]));
}

function storyOf(result) {
  return facts([
    ...(result.findings ?? []).map((finding) => [finding.check, finding.message]),
    ["where", result.where],
    ["cause", result.cause && html(result.cause.kind === "unknown" ? "span" : "strong", {}, result.cause.message)],
    ["undecided", result.undecided > 0 &&
      `${counted(result.undecided, "element")}, left out of the statistics: rounding could turn a decision behind each`],
    ["note", result.bound_is_vacuous && "the worst-case bound is vacuous, so the verdict rests on the statistics"],
    ...(result.notes ?? []).map((text) => ["note", text]),
  ]);
}

function particularsOf(result, others) {
  const { behaviour, measured, baseline } = result;
  const devicesWhere = (same) => others.filter((other) => sameBits(result, other) === same).map((other) => other.type).join(", ");
  const counts = [[behaviour.warnings, "warning"], [behaviour.notices, "notice"], [behaviour.transfers, "transfer"], [behaviour.syncs, "sync"]];
  const stored = baseline?.peak_bytes == null ? "" : ` (baseline ${number(baseline.peak_bytes)})`;
  return facts([
    ["fits", result.fits && `the looser contract ${JSON.stringify(result.fits)}`],
    ["shrunk", result.shrunk?.join("\n")],
    ["effects", behaviour.outputs.length > 0 && counts.map(([count, noun]) => counted(count, noun)).join(", ")],
    ...(result.said ?? []).map((text) => ["it said", html("q", {}, text)]),
    ["outputs", behaviour.outputs.join(", ")],
    ["path", behaviour.paths.join(", ")],
    ["options", Object.entries(behaviour.options ?? {}).map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(", ")],
    ["peak memory", measured.peak_bytes != null && `${number(measured.peak_bytes)} bytes${stored}`],
    ["same bits as", devicesWhere(true)],
    ["other bits than", devicesWhere(false)],
    ["not compared", result.not_compared && `${result.not_compared.join(", ")}, for want of a baseline`],
  ]);
}

function command(name, line) {
  const text = html("pre", {}, line);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(text); // For a browser that keeps its clipboard to itself.
    await navigator.clipboard?.writeText(line).then(() => (target.textContent = "Copied"), () => {});
  };
  return html("div", { class: "command" }, text, html("button", { click: copy, "aria-label": `Copy the ${name} command` }, "Copy"));
}

// `others` are the same case's results on other devices.
function showDetail(result, others) {
  const { errors, status } = result;
  const parts = [
    html("div", { class: "title" },
      badge(status, status === "behaviour_changed" ? "behaviour changed" : null),
      html("span", { class: "quiet" }, ` on ${result.type}`, result.device && result.device !== result.type && ` (${result.device})`,
        result.kernel && [" · ", html("code", {}, result.kernel)]),
      html("h2", {}, breakable(result.name)),
      MEANINGS[status] && note(MEANINGS[status])),
    storyOf(result),
    errors && budgetChart(result),
    errors?.map.length > 0 && html("div", { class: "columns" }, errors.histogram.length > 0 && histogramChart(errors), mapChart(errors)),
    particularsOf(result, others),
    (result.rerun || result.repro) &&
      html("div", { class: "stack" }, result.rerun && command("rerun", result.rerun), result.repro && command("repro", result.repro)),
  ];
  $("#detail").replaceChildren(...parts.filter(Boolean));
  $("#detail").scrollTop = 0;
}
