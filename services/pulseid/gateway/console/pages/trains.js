// Stored trains: the list, and one train's detail.

import { download, get, path, post } from "../api.js";
import {
  MEASURES,
  ago,
  confidence,
  count,
  emitter,
  featureColumns,
  fixed,
  link,
  meter,
  openTrain,
  outcome,
  percent,
  text,
  utc,
  version,
} from "../cells.js";
import { button, card, empty, facts, h, heading, nameForm, region, table } from "../dom.js";
import { heatmap, scatter, siteColour } from "../plot.js";

const RECOGNIZERS = { rirda: "RIR-DA", gallery: "Gallery", irelnet: "IRelNet" };
const FILTERS = { label: "Emitter", site: "Site", receiver: "Receiver", since: "Since (UTC)" };

export const trainsPage = (signal, { id, page, ...filter }) =>
  id ? detailPage(signal, id) : listPage(signal, filter, page);

function listPage(signal, filter, page) {
  const columns = [
    ["Emitter", (row) => emitter(row.label, link("trains", { id: row.id }))],
    ["Confidence", (row) => (row.label_id ? "labelled" : confidence(row))],
    ...MEASURES,
    ["#Pulses", (row) => count(row.pulses)],
    ["Site", (row) => text(row.site)],
    ["Receiver", (row) => text(row.receiver)],
    ["Last seen", (row) => ago(row.last_seen)],
  ];
  const draw = ({ trains, next_page }) => [
    trains.length
      ? card(
          null,
          table(columns, trains, (row) => openTrain(row.id)),
        )
      : empty("No trains", "None that is stored matches."),
    next_page
      ? h("div", h("a.button", { href: link("trains", { ...filter, page: next_page }) }, "Older"))
      : null,
  ];
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = link(
      "trains",
      [...new FormData(event.target)].filter(([, value]) => value),
    );
  };
  const fields = Object.entries(FILTERS).map(([name, title]) =>
    h("input", { name, placeholder: title, "aria-label": title, value: filter[name] }),
  );
  const exporter = (format) =>
    button(`Export ${format.toUpperCase()}`, () =>
      download("v1/export", { ...filter, format }, `trains.${format}`),
    );
  return [
    heading(
      "Trains",
      "The pulses that one source sent, newest first.",
      exporter("csv"),
      exporter("json"),
    ),
    h("form.inline", { onsubmit }, fields, h("button", "Filter")),
    region(signal, () => get("v1/trains", { ...filter, page }), draw),
  ];
}

function pattern(title, yLabel, values, label, least) {
  if (values.length < 2)
    return card(title, empty("No pulses kept", "Only this train's features are stored."));
  const plot = scatter({ xLabel: "Pulse", yLabel, height: 220, joined: true, least });
  const x = values.map((_, i) => i + 1);
  return card(title, plot.show([{ label, colour: siteColour(label), x, y: values }]));
}

const images = (snippets) =>
  h(
    "div.images",
    snippets
      .slice(0, 4)
      .map((one) => h("figure", heatmap(one), h("figcaption", `${fixed(one.pw_us, 2)} µs`))),
  );

function waveforms(snippets, nearest) {
  const beside = nearest.filter((one) => one.snippets.length);
  const examples = beside.map((one) => [
    h("h3", "Enrolled as ", text(one.emitter.name)),
    images(one.snippets),
  ]);
  return card(
    "Wigner-Ville images",
    snippets.length
      ? h(
          "div.pair.padded",
          h("div.stack", h("h3", "This train"), images(snippets)),
          h(
            "div.stack",
            beside.length ? examples : h("h3", "No enrolled emitter has I/Q to compare"),
          ),
        )
      : empty("No I/Q", "This train came as a pulse list, so it has no waveform to show."),
    h("span.muted", "Frequency against time"),
  );
}

function detailPage(signal, id) {
  const relabel = async (name) => {
    const done = await post(path`v1/trains/${id}/label`, { name });
    await view.refresh();
    return outcome(`Labelled as ${name}.`, done);
  };
  const nearestColumns = [
    ["Emitter", (row) => emitter(row.emitter.name)],
    ...featureColumns((row) => row.emitter.features),
    ["#Enrolled sightings", (row) => count(row.emitter.sightings)],
  ];
  const sightingColumns = [
    ["Time (UTC)", (row) => utc(row.time)],
    ["Verdict", (row) => emitter(row.verdict)],
    ["Confidence", (row) => meter(row.confidence)],
    ...featureColumns((row) => row.features),
    ["#Pulses", (row) => count(row.pulses)],
    ["Model", (row) => version(row.model_version)],
  ];
  function draw({ train, sightings, pulses, snippets, nearest }) {
    const toa = pulses?.toa_us ?? [];
    const summary = facts({
      Verdict: emitter(train.verdict),
      "Best match": text(train.best_match),
      Confidence: percent(train.confidence),
      Recogniser: text(RECOGNIZERS[train.recognizer]),
      Model: version(train.model_version),
      Pulses: count(train.pulses),
      ...Object.fromEntries(MEASURES.map(([title, cell]) => [title.replace("#", ""), cell(train)])),
      "Level (dB)": fixed(train.amplitude_db, 1),
      "Bearing (°)": fixed(train.aoa_deg, 1),
      Site: text(train.site),
      Receiver: text(train.receiver),
      "First seen (UTC)": utc(train.first_seen),
      "Last seen (UTC)": utc(train.last_seen),
    });
    return [
      heading(
        text(train.label),
        `Train ${train.id}${train.label_id ? ", labelled by an operator" : ""}`,
        nameForm("Its right name", "Label", relabel),
      ),
      train.baseband &&
        h("div.notice", "The tuning was not given, so the carrier is an offset from it."),
      card(null, summary),
      h(
        "div.pair",
        pattern(
          "PRI pattern",
          "Interval (µs)",
          toa.slice(1).map((time, i) => time - toa[i]),
          train.label,
          0.02,
        ),
        pattern("Carrier pattern", "Carrier (MHz)", pulses?.rf_mhz ?? [], train.label, 1e-4),
      ),
      waveforms(snippets, nearest),
      nearest.length > 0 && card("Nearest enrolled emitters", table(nearestColumns, nearest)),
      sightings.length > 0 &&
        card("Latest sightings", table(sightingColumns, sightings.slice(-10).reverse())),
    ];
  }
  const view = region(signal, () => get(path`v1/trains/${id}`), draw, 5000);
  return view;
}
