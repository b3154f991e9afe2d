// Unknown emitters, and the labels that operators have given.

import { call, get, path, post } from "../api.js";
import { MEASURES, ago, count, emitter, link, outcome, text } from "../cells.js";
import { badge, button, card, empty, h, heading, nameForm, region, table } from "../dom.js";

const SOURCES = {
  enrolment: "An enrolled file",
  candidate: "An unknown emitter",
  train: "A train",
  model: "A model file",
};

export function candidatesPage(signal) {
  async function change(done, request) {
    const result = await request;
    await Promise.all([candidates.refresh(), labels.refresh()]);
    return outcome(done, result);
  }
  const label = (row) => (name) =>
    change(`Enrolled ${name}.`, post(path`v1/candidates/${row.id}/label`, { name }));
  const undo = (row) => () => change("Undone.", call("DELETE", path`v1/labels/${row.id}`));

  const candidateColumns = [
    ["Candidate", (row) => h("a", { href: link("trains", { id: row.train }) }, row.id)],
    ...MEASURES,
    ["#Pulses", (row) => count(row.pulses)],
    ["Sites", (row) => text(row.sites.join(", "))],
    ["Last seen", (row) => ago(row.last_seen)],
    ["Closest", (row) => text(row.best_match)],
    ["Name it", (row) => nameForm("Emitter's name", "Label", label(row))],
  ];
  const labelColumns = [
    ["Name", (row) => emitter(row.name)],
    ["From", (row) => SOURCES[row.source]],
    ["#Sightings", (row) => count(row.sightings)],
    ["#Pulses of I/Q", (row) => count(row.snippets)],
    ["Given", (row) => ago(row.time)],
    ["", (row) => h("div.actions", row.undone ? badge("undone") : button("Undo", undo(row)))],
  ];
  const candidates = region(
    signal,
    () => get("v1/candidates"),
    (data) =>
      data.candidates.length
        ? table(candidateColumns, data.candidates)
        : empty("No unknown emitters", "Signals that match no emitter are grouped here."),
  );
  const labels = region(
    signal,
    () => get("v1/labels", { limit: 20 }),
    (data) =>
      data.labels.length
        ? table(labelColumns, data.labels)
        : empty("No labels yet", "Each name that you give is listed here, and can be undone."),
  );
  return [
    heading("Unknowns", "Name an unknown emitter, and every edge recognises it from then on."),
    card("Candidates", candidates),
    card("Recent labels", labels),
  ];
}
