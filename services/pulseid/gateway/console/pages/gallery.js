// The emitters that the live model can name.

import { call, get, path } from "../api.js";
import { count, emitter, featureColumns, link, outcome } from "../cells.js";
import { ask, badge, button, card, empty, h, heading, region, table } from "../dom.js";

export function galleryPage(signal) {
  async function change(done, method, name, json) {
    const result = await call(method, path`v1/gallery/${name}`, { json });
    await view.refresh();
    return outcome(done, result);
  }
  async function rename({ name }) {
    const input = h("input", { value: name, required: true, "aria-label": "New name" });
    if (await ask(`Rename ${name}`, input, "Rename")) {
      return change("Renamed.", "PATCH", name, { name: input.value });
    }
  }
  async function remove({ name }) {
    if (await ask(`Remove ${name}?`, "Its signals will be unknown from now on.", "Remove")) {
      return change("Removed.", "DELETE", name);
    }
  }
  const columns = [
    ["Emitter", (row) => emitter(row.name, link("trains", { label: row.name }))],
    ["Known by", (row) => (row.trained ? badge("training", "good") : badge("examples", "accent"))],
    ...featureColumns((row) => row.features),
    ["#Sightings", (row) => count(row.sightings)],
    ["#Pulses of I/Q", (row) => count(row.snippets)],
    [
      "",
      (row) =>
        h(
          "div.actions",
          button("Rename", () => rename(row)),
          button("Remove", () => remove(row), "bad"),
        ),
    ],
  ];
  const view = region(
    signal,
    () => get("v1/gallery"),
    ({ emitters }) =>
      emitters.length
        ? card(null, table(columns, emitters))
        : empty("No emitters yet", "Identify a file, and then name its unknown trains."),
  );
  return [heading("Gallery", "Every emitter that the live model can name."), view];
}
