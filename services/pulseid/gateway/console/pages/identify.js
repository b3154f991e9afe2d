// Drop a file, and see what is in it.

import { call, get, path, post } from "../api.js";
import {
  MEASURES,
  confidence,
  count,
  emitter,
  link,
  meter,
  openTrain,
  outcome,
  text,
} from "../cells.js";
import { card, empty, failure, fill, h, heading, icon, loading, nameForm, table } from "../dom.js";
import { grouped, palette, scatter } from "../plot.js";

const MOST_ROWS = 500;
const OPTIONS = {
  sample_rate: ["Sample rate (Hz)", "2.4e6"],
  center_freq: ["Centre frequency (Hz)", "433.92e6"],
  sample_type: ["Sample type", "cu8, cs16, cf32"],
  columns: ["Columns", "toa_s=TOA,rf_hz=2"],
  ppm: ["Correction (ppm)", "0"],
  start_time: ["Start time (UTC)", "2026-05-01T12:00Z"],
};

function formOf(files) {
  const meta = files.filter((file) => file.name.endsWith(".sigmf-meta"));
  const paired = files.length === 2 && meta.length === 1;
  if (files.length > 1 && !paired) {
    throw new Error("Give one file at a time, or a .sigmf-meta file with its .sigmf-data.");
  }
  const form = new FormData();
  for (const file of files) form.set(paired && file === meta[0] ? "meta" : "data", file);
  return form;
}

/** A train reaches the store a moment after its answer. */
async function stored(id, tries = 60) {
  try {
    await get(path`v1/trains/${id}`);
  } catch (error) {
    if (!tries || error.cause !== "not_found") throw error;
    await new Promise((resolve) => setTimeout(resolve, 500));
    await stored(id, tries - 1);
  }
}

const firstRows = (columns, rows, onOpen) => [
  table(columns, rows.slice(0, MOST_ROWS), onOpen),
  rows.length > MOST_ROWS &&
    h("p.padded.muted", `The first ${MOST_ROWS} of ${count(rows.length)}.`),
];

function trainCards({ trains, plot, carriers, baseband }, again) {
  const labels = new Map(trains.map((train) => [train.train, train.label]));
  const pulses = plot.train.map((train, i) => ({
    x: plot.time_s[i],
    y: plot.rf_mhz[i],
    label: labels.get(train) ?? null,
  }));
  const colourOf = palette();
  const groups = grouped(pulses, colourOf);
  const yLabel = baseband ? "Offset from the tuning (MHz)" : "Carrier (MHz)";
  const label = (row) => async (name) => {
    await stored(row.id);
    const done = await post(path`v1/trains/${row.id}/label`, { name });
    await again();
    return outcome(`Enrolled ${name}.`, done);
  };
  const columns = [
    ["Train", (row) => h("a", { href: link("trains", { id: row.id }) }, row.train)],
    ["Emitter", (row) => emitter(row.label, null, colourOf)],
    ["Confidence", confidence],
    ...MEASURES,
    ["#Pulses", (row) => count(row.pulses)],
    ["", (row) => row.label === "unknown" && nameForm("Emitter's name", "Label", label(row))],
  ];
  const carrierColumns = [MEASURES[0], ["#Level (dB)", (row) => row.amplitude_db]];
  return [
    pulses.length > 0 &&
      card(
        "Pulses",
        scatter({ xLabel: "Time from the first pulse (s)", yLabel, height: 340 }).show(groups),
      ),
    card(
      "Trains",
      trains.length
        ? firstRows(columns, trains, (row) => openTrain(row.id))
        : empty("No trains", "No run of pulses in this file comes from one source."),
    ),
    carriers.length > 0 && card("Continuous carriers", firstRows(carrierColumns, carriers)),
  ];
}

function rowCard({ label, best_match, confidence }) {
  const columns = [
    ["Row", (row) => row + 1],
    ["Emitter", (row) => emitter(label[row])],
    ["Best match", (row) => text(best_match[row])],
    ["Confidence", (row) => meter(confidence[row])],
  ];
  return card(
    "Rows",
    label.length ? firstRows(columns, [...label.keys()]) : empty("No rows", "The table is empty."),
  );
}

export function identifyPage() {
  const result = h("div.stack");
  let [files, latest] = [[], 0];
  async function identify() {
    if (!files.length) return picker.click();
    const [turn, name] = [++latest, files.map((file) => file.name).join(" and ")];
    fill(result, card(null, loading(`Identifying ${name}`)));
    try {
      const query = { ...Object.fromEntries(new FormData(form)), plot: true };
      const answer = await call("POST", "v1/files", { query, body: formOf(files) });
      if (turn !== latest) return;
      fill(
        result,
        h("p.muted", text(name), `, by model version ${answer.model}`),
        answer.notes.length > 0 &&
          h(
            "div.notice",
            h(
              "div",
              answer.notes.map((note) => h("p", note)),
            ),
          ),
        answer.trains ? trainCards(answer, identify) : rowCard(answer),
      );
    } catch (error) {
      if (turn === latest) fill(result, card(null, failure(error)));
    }
  }
  function take(given) {
    files = [...given];
    picker.value = "";
    if (files.length) identify();
  }
  const picker = h("input", { type: "file", multiple: true, onchange: () => take(picker.files) });
  const dragged = (event) => {
    event.preventDefault();
    drop.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") take(event.dataTransfer.files);
  };
  const drop = h(
    "label.drop",
    { ondragover: dragged, ondragleave: dragged, ondrop: dragged },
    icon("M12 16V4M7 9l5-5 5 5M4 15v5h16v-5"),
    h("strong", "Drop a file here, or choose one"),
    h("span.muted", "A pulse list, a feature table or an I/Q recording"),
    picker,
  );
  const fields = Object.entries(OPTIONS).map(([name, [title, placeholder]]) =>
    h("label.field", title, h("input", { name, placeholder })),
  );
  const onsubmit = (event) => [event.preventDefault(), identify()];
  const form = h(
    "form.stack",
    { onsubmit },
    h("div.fields", fields),
    h(
      "div.actions",
      h("button", "Identify again"),
      h("span.muted", "Fill in only what the file does not say."),
    ),
  );
  return [
    heading("Identify a file", "Its results are stored like a receiver's."),
    card(null, h("div.pair.padded", drop, form)),
    result,
  ];
}
