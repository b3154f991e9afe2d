// How values are shown, in every table alike.

import { badge, h } from "./dom.js";
import { siteColour, swatch } from "./plot.js";

const ABSENT = "–";
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

export const link = (page, query) => `#/${page}?${new URLSearchParams(query)}`;
export const openTrain = (id) => (location.hash = link("trains", { id }));

export const text = (value) => (value ? h("bdi", value) : ABSENT);
export const count = (value) => value.toLocaleString("en-US");
export const fixed = (value, decimals) => value?.toFixed(decimals) ?? ABSENT;
export const percent = (share) => (share == null ? ABSENT : `${(100 * share).toFixed(1)}%`);
export const version = (number) => (number ? `v${number}` : ABSENT);
export const utc = (time) => (time ? `${time.slice(0, 10)} ${time.slice(11, 19)}` : ABSENT);

export function bytes(size) {
  const step = Math.min(3, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${+(size / 1000 ** step).toFixed(1)} ${["B", "kB", "MB", "GB"][step]}`;
}

/** Time since, which `tick` keeps current without redrawing its table. */
export function ago(time) {
  return time ? tick(h("time", { datetime: time, title: `${utc(time)} UTC` })) : "never";
}

function tick(element) {
  const seconds = (Date.now() - Date.parse(element.dateTime)) / 1000;
  const [size, unit] = UNITS.find(([size]) => seconds >= Math.max(size, 5)) ?? [];
  if (seconds > 7 * 86400 || seconds < -60) element.textContent = utc(element.dateTime);
  else element.textContent = size ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
  return element;
}
setInterval(() => document.querySelectorAll("time").forEach(tick), 1000);

export function emitter(label, href, colourOf = siteColour) {
  const name = label === "unknown" ? badge("unknown", "bad") : h("bdi", { title: label }, label);
  return h(href ? "a.name" : "span.name", { href }, swatch(colourOf(label)), name);
}

export const meter = (share) => [h("progress", { value: share }), percent(share)];

/** Confidence is in the best match, so beside "unknown" it needs that name to make sense. */
export function confidence(train) {
  if (train.label !== "unknown") return meter(train.confidence);
  if (!train.best_match) return ABSENT;
  return h("span.muted", `${percent(train.confidence)} for `, text(train.best_match));
}

export const MEASURES = [
  ["#Carrier (MHz)", (row) => fixed(row.rf_mhz, 3)],
  ["#Width (µs)", (row) => fixed(row.pw_us, 2)],
  ["#PRI (µs)", (row) => fixed(row.pri_us, 1)],
  ["PRI type", (row) => row.pri_type || ABSENT],
];

/** The same four measures, from a row of standard features. */
export const measuresOf = (features) => ({
  rf_mhz: features?.rf_mean_mhz,
  pw_us: features?.pw_mean_us,
  pri_us: features?.pri_mean_us,
  pri_type: features?.pri_type,
});

export const featureColumns = (of) =>
  MEASURES.map(([title, cell]) => [title, (row) => cell(measuresOf(of(row)))]);

/** What to tell the operator after a change that makes a model version. */
export function outcome(done, { version: number, notes }) {
  const live = number ? `Version ${number} is live.` : "It goes live when the registry is back.";
  return [done, live, ...notes].join(" ");
}
