// Live pulses, and the emitters that have been heard.

import { get } from "../api.js";
import { MEASURES, ago, count, emitter, link, openTrain, text, version } from "../cells.js";
import { button, card, empty, fill, h, heading, region, table } from "../dom.js";
import { grouped, scatter, siteColour } from "../plot.js";

const SPAN_S = 60;
const MOST_PULSES = 40000;
const TRUSTED_S = 10;
const DRAW_MS = 500;

// Kept from the event stream on every page, so that the plot is full when it is opened.
let runs = [];
let changes = 0;

export function keepPulses({ time, trains, pulses }) {
  if (!pulses.length) return;
  const byId = new Map(trains.map((train) => [train.id, train]));
  const end = (run) => Date.parse(run.start) / 1000 + run.toa_us.at(-1) / 1e6;
  const now = Date.parse(time) / 1000;
  for (const run of pulses) {
    const train = byId.get(run.train);
    if (run.train && !train) continue;
    // A clock that is wrong, or counts from zero, is moved so that the run ends when it arrived.
    const late = now - end(run);
    const start = Date.parse(run.start) / 1000 + (Math.abs(late) > TRUSTED_S ? late : 0);
    const x = run.toa_us.map((us) => start + us / 1e6);
    runs.push({ id: run.train, label: train?.label ?? null, x, y: run.rf_mhz });
  }
  for (const run of runs) run.label = byId.get(run.id)?.label ?? run.label;
  let total = runs.reduce((sum, run) => sum + run.x.length, 0);
  runs = runs.filter((run) => (total -= run.x.length) < MOST_PULSES && run.x.at(-1) > now - SPAN_S);
  changes++;
}

function livePlot(signal) {
  const waiting = empty("Waiting for pulses", "They appear here as receivers send them.");
  const body = h("div", waiting);
  let [plot, drawn, paused] = [null, -1, false];
  function draw() {
    if (paused || drawn === changes || !runs.length) return;
    drawn = changes;
    if (!plot) {
      plot = scatter({ xLabel: "Time (UTC)", yLabel: "Carrier (MHz)", height: 320, clock: true });
      fill(body, plot);
    }
    const pulses = runs.flatMap(({ label, x, y }) =>
      x.map((_, i) => ({ label, x: x[i], y: y[i] })),
    );
    plot.show(grouped(pulses, siteColour));
  }
  const timer = setInterval(draw, DRAW_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  const pause = button("Pause", () => {
    paused = !paused;
    fill(pause, paused ? "Resume" : "Pause");
  });
  return card("Live pulses", body, h("span.muted", "Drag to zoom, double-click to reset"), pause);
}

function tiles([{ emitters }, { candidates }, { edges }, status]) {
  const tile = (page, title, value, alarm) =>
    h(`a.card.tile${alarm ? ".alarm" : ""}`, { href: `#/${page}` }, title, h("strong", value));
  const names = new Set(emitters.map((row) => row.label).filter((label) => label !== "unknown"));
  const online = edges.filter((edge) => edge.state !== "offline").length;
  return [
    status.error && h("div.notice", { role: "alert" }, status.error),
    h(
      "div.tiles",
      tile("trains", "Emitters named", count(names.size)),
      tile("unknowns", "Unknown emitters", count(candidates.length), candidates.length),
      tile("edges", "Edges online", `${online} of ${edges.length}`, online < edges.length),
      tile("models", "Live model", version(status.live_version)),
    ),
  ];
}

function emitterTable({ emitters }) {
  if (!emitters.length) {
    return empty("Nothing heard yet", "Post pulses to /v1/pulses, or identify a file.");
  }
  const columns = [
    ["Emitter", (row) => emitter(row.label, link("trains", { label: row.label, site: row.site }))],
    ["Site", (row) => text(row.site)],
    ...MEASURES,
    ["#Pulses", (row) => count(row.pulses)],
    ["#Sightings", (row) => count(row.sightings)],
    ["Last seen", (row) => ago(row.last_seen)],
  ];
  const inOrder = emitters.toSorted((a, b) => a.label.localeCompare(b.label));
  const open = (row) => (row.train ? openTrain(row.train) : (location.hash = "#/unknowns"));
  return table(columns, inOrder, open);
}

export function livePage(signal) {
  const summary = () =>
    Promise.all([
      get("v1/emitters"),
      get("v1/candidates", { limit: 1000 }),
      get("v1/edges"),
      get("v1/status"),
    ]);
  return [
    heading("Live", "What the receivers hear now, and the emitters heard so far."),
    region(signal, summary, tiles),
    livePlot(signal),
    card(
      "Emitters",
      region(signal, () => get("v1/emitters"), emitterTable),
    ),
  ];
}
