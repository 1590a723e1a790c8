// What the parts of the page share. Text from a run enters the document only as text nodes.

// A glyph and a word for each status, the worst first.
const STATUSES = new Map([
  ["error", ["!", "could not run"]],
  ["wrong", ["✕", "wrong"]],
  ["unexpected_pass", ["?", "unexpected pass"]],
  ["inconclusive", ["∅", "inconclusive"]],
  ["less_accurate", ["▼", "less accurate"]],
  ["behaviour_changed", ["◆", "behaviour"]],
  ["bits_changed", ["≠", "bits changed"]],
  ["new", ["+", "new"]],
  ["skipped", ["–", "skipped"]],
  ["known_failure", ["○", "known failure"]],
  ["pass", ["✓", "pass"]],
]);
const RANKS = new Map([...STATUSES.keys()].map((status, rank) => [status, rank]));
const FIRST_THAT_HOLDS = RANKS.get(document.body.dataset.requireBaseline === "true" ? "skipped" : "new");

const $ = (selector) => document.querySelector(selector);
const rank = (result) => RANKS.get(result.status);
const number = (count) => String(count).replace(/\B(?=(\d{3})+$)/g, ",");
const figure = (x) => (x >= 1e6 ? x.toExponential(1) : String(Number(x.toPrecision(3))));
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Attributes that are functions listen for events. Children that are null or false are left out.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function badge(status, text, [glyph, word] = STATUSES.get(status)) {
  return html("span", { class: `status ${status}` }, html("span", { "aria-hidden": true }, glyph, " "),
    html("span", { class: "word" }, text ?? word));
}

// Lets a long id break after its separators.
const breakable = (text) => text.split(/(?<=[/,])/).map((part) => [part, html("wbr")]);

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

// Whether two results of a case have the same bits, or null if that cannot be told.
function sameBits(a, b) {
  if (a.input_hash !== b.input_hash) return null;
  if (a.measured.bits && b.measured.bits) return a.measured.bits === b.measured.bits;
  return a.exact_hash && b.exact_hash ? a.exact_hash === b.exact_hash : null;
}

// A bar over part of a track, with a mark. All three places are shares of the track's length.
function track(from, to, mark, kind = "") {
  return html("span", { class: "track", "aria-hidden": true },
    html("i", { class: kind, style: `left: ${100 * from}%; width: ${100 * (to - from)}%` }),
    html("b", { style: `left: calc(${100 * mark}% - 1px)` }));
}
