// The matrix of cases by device type, and its filters. Only the rows in sight are in the document.

const FIRST_ROWS = 6;
const MORE_ROWS = 100;
const MOST_WIDE_COLUMNS = 3;

const results = JSON.parse($("#results-data").textContent);
const types = [...new Set(results.map((result) => result.type))].sort();
const worst = (items) => items.reduce((a, b) => (rank(b) < rank(a) ? b : a));
const rows = [...groupBy(results, (result) => result.name)]
  .map(([name, all]) => ({ name, all, op: all[0].op ?? "", status: worst(all).status }))
  .sort((a, b) => rank(a) - rank(b));

const view = { statuses: new Set(), lengths: new Map(), selected: null };

function searchText(result) {
  const { name, kernel, type, cause, findings = [] } = result;
  result.text ??= [name, kernel, type, cause?.kind, cause?.message, ...findings.map((f) => f.check)].join(" ").toLowerCase();
  return result.text;
}

// Each row that the filters let through, with its results that they do.
function filteredRows() {
  const words = $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const disagree = $("#disagree").checked;
  const matches = (result, _, all) =>
    (view.statuses.size === 0 || view.statuses.has(result.status)) &&
    words.every((word) => searchText(result).includes(word)) &&
    (!disagree || all.some((other) => sameBits(result, other) === false));
  return rows.map((row) => ({ ...row, matching: row.all.filter(matches) })).filter((row) => row.matching.length > 0);
}

function select(result, row) {
  view.selected = result;
  showDetail(result, row.all.filter((other) => other !== result));
}

function cell(result, row) {
  const choose = ({ currentTarget }) => {
    $(".cell[aria-current='true']")?.setAttribute("aria-current", false);
    currentTarget.setAttribute("aria-current", true);
    select(result, row);
  };
  const open = (event) => {
    choose(event);
    history.replaceState(null, "", `#${new URLSearchParams({ case: row.name, on: result.type })}`);
    if (event.detail === 0) $("#detail").focus({ preventScroll: true }); // By the keyboard.
    if (getComputedStyle($("#detail")).position === "static") $("#detail").scrollIntoView();
  };
  return html("button", {
    class: `cell ${result.status} ${rank(result) < FIRST_THAT_HOLDS ? "fails" : ""}`,
    "aria-current": result === view.selected, focus: choose, click: open,
  }, badge(result.status));
}

function caseRow(row) {
  const name = row.name.startsWith(`${row.op}/`) ? row.name.slice(row.op.length + 1) : row.name;
  return html("tr", { class: "case" }, html("th", { scope: "row" }, breakable(name)),
    types.map((type) => {
      const here = row.all.filter((result) => result.type === type);
      return html("td", {}, here.map((result) => cell(result, row)), here.length === 0 && html("span", { class: "absent quiet" }, "not run"));
    }));
}

function tallies(items) {
  return [...groupBy(items, (result) => result.status)].sort(([a], [b]) => RANKS.get(a) - RANKS.get(b));
}

// An op starts open on its first failing cases, or on any if a filter picked them.
function opGroup(op, members, isFiltered) {
  const failing = members.filter((row) => rank(row) < FIRST_THAT_HOLDS).length;
  const usual = Math.min(FIRST_ROWS, isFiltered ? members.length : failing);
  const length = Math.min(view.lengths.get(op) ?? usual, members.length);
  const resize = (to, focusedRow) => () => {
    view.lengths.set(op, to);
    const next = opGroup(op, members, isFiltered);
    group.replaceWith(next);
    enter(next.rows[focusedRow].querySelector("button"));
  };
  const byType = groupBy(members.flatMap((row) => row.matching), (result) => result.type);
  const left = members.length - length;
  const group = html("tbody", {},
    html("tr", { class: "op" },
      html("th", { scope: "rowgroup" }, html("button", { "aria-expanded": length > 0, click: resize(length > 0 ? 0 : 2 * FIRST_ROWS, 0) },
        op, " ", html("span", { class: "quiet" }, counted(members.length, "case")))),
      types.map((type) => html("td", {}, tallies(byType.get(type) ?? []).map(([status, items]) =>
        fill(badge(status, number(items.length)), { role: "img", title: `${items.length} ${STATUSES.get(status)[1]}` }, []))))),
    members.slice(0, length).map(caseRow),
    length > 0 && left > 0 && html("tr", { class: "more" }, html("th", { colspan: types.length + 1 },
      html("button", { click: resize(length + MORE_ROWS, length + 1) },
        left > MORE_ROWS ? `Show ${MORE_ROWS} more, of ${number(left)}` : `Show ${left} more`))));
  for (const button of group.querySelectorAll("button")) button.tabIndex = -1;
  return group;
}

function showMatrix(shown) {
  const isFiltered = view.statuses.size > 0 || $("#search").value.trim() !== "" || $("#disagree").checked;
  $("#matrix").replaceChildren(
    html("thead", {}, html("tr", {}, html("th", {}, "Case"), types.map((type) => html("th", { scope: "col" }, type)))),
    ...[...groupBy(shown, (row) => row.op)].map(([op, members]) => opGroup(op, members, isFiltered)));
  const count = shown.reduce((sum, row) => sum + row.matching.length, 0);
  $("#shown").textContent = `${number(count)} of ${counted(results.length, "result")}. Arrow keys move; Enter opens; Escape returns.`;
  ($(".cell[aria-current='true']") ?? $("#matrix button"))?.setAttribute("tabindex", 0);
}

function refilter() {
  view.lengths.clear();
  const shown = filteredRows();
  if (shown.length > 0) select(worst(shown[0].matching), shown[0]);
  showMatrix(shown);
}

// The matrix is one stop for the Tab key, at the button that was last entered.
function enter(button) {
  if (!button) return;
  $("#matrix [tabindex='0']")?.setAttribute("tabindex", -1);
  button.tabIndex = 0;
  button.focus();
}

function moveWithin(event) {
  const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  const here = event.target.closest("th, td");
  if (down === undefined || !here) return;
  event.preventDefault();
  const row = $("#matrix").rows[here.parentNode.rowIndex + down];
  const buttons = [...(row?.querySelectorAll("button") ?? [])];
  enter(right ? buttons[buttons.indexOf(event.target) + right] : (row?.cells[here.cellIndex]?.querySelector("button") ?? buttons[0]));
}

function shortcut(event) {
  if (event.key === "Escape" && $("#detail").contains(event.target)) {
    enter($(".cell[aria-current='true']") ?? $("#matrix button"));
  } else if (event.key === "/" && event.target !== $("#search")) {
    event.preventDefault();
    $("#search").focus();
  }
}

function statusFilter([status, items]) {
  const toggle = ({ currentTarget }) => {
    if (!view.statuses.delete(status)) view.statuses.add(status);
    currentTarget.setAttribute("aria-pressed", view.statuses.has(status));
    refilter();
  };
  return html("button", { class: status, "aria-pressed": false, click: toggle }, badge(status, `${STATUSES.get(status)[1]} ${number(items.length)}`));
}

// The worst case. A run that passed does not open on a known failure.
function firstRow() {
  return rows.find((row) => rank(row) < FIRST_THAT_HOLDS || row.status === "new" || row.status === "pass") ?? rows[0];
}

// The address may name a case, as it does once one is opened.
function start() {
  const address = new URLSearchParams(location.hash.slice(1));
  const named = rows.find((row) => row.name === address.get("case"));
  const row = named ?? firstRow();
  if (named) $("#search").value = named.name;
  if (row) select(named?.all.find((result) => result.type === address.get("on")) ?? worst(row.all), row);
  $("#filters").hidden = $("#cases").hidden = !row;
  $("#disagree-label").hidden = types.length < 2;
  $("#matrix").classList.toggle("compact", types.length > MOST_WIDE_COLUMNS);
  fill($("#statuses"), {}, tallies(results).map(statusFilter));
  showMatrix(filteredRows());

  $("#search").addEventListener("input", refilter);
  $("#disagree").addEventListener("change", refilter);
  $("#matrix").addEventListener("keydown", moveWithin);
  document.addEventListener("keydown", shortcut);
  showSearches(JSON.parse($("#searches-data").textContent));
  showBenchmarks(JSON.parse($("#benchmarks-data").textContent));
}

start();
