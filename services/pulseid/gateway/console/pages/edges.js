// Edges and their receivers.

import { call, get, path, post } from "../api.js";
import { ago, bytes, count, emitter, percent, text, version } from "../cells.js";
import { ask, badge, button, card, empty, facts, h, heading, region, table } from "../dom.js";

const STATES = {
  active: ["good", "Pulses are arriving"],
  quiet: ["accent", "The receiver sends, but hears no pulse"],
  silent: ["warn", "The receiver has stopped sending"],
  idle: ["plain", "No receiver is connected"],
  offline: ["bad", "The edge is out of contact"],
};
const state = (name) => [badge(name, STATES[name][0]), " ", h("span.muted", STATES[name][1])];

const RECEIVER_COLUMNS = [
  ["Receiver", (row) => text(row.name)],
  ["Site", (row) => text(row.site)],
  ["State", (row) => state(row.state)],
  ["Last contact", (row) => ago(row.last_contact)],
  ["Last pulse", (row) => ago(row.last_pulse)],
  ["#Pulses", (row) => count(row.pulses)],
];
const TEST_COLUMNS = [
  ["Self-test", (row) => emitter(row.name)],
  ["#Sent", (row) => count(row.sent)],
  ["#Named rightly", (row) => percent(row.right / row.sent)],
  ["#Called unknown", (row) => percent(row.unknown / row.sent)],
];

export function edgesPage(signal) {
  const tests = {};
  async function test({ name }) {
    tests[name] = await post(path`v1/edges/${name}/self-test`);
    await view.refresh();
  }
  async function pin({ name }) {
    const { versions } = await get("v1/models");
    const options = versions.map((one) =>
      h("option", { value: one.version }, `${version(one.version)} ${one.note}`),
    );
    const choice = h("select", { "aria-label": "Version" }, options);
    if (!(await ask(`Pin ${name} to a version`, choice, "Pin"))) return;
    await call("PUT", path`v1/edges/${name}/pin`, { json: { version: +choice.value } });
    await view.refresh();
    return `${name} is pinned to version ${choice.value}.`;
  }
  async function unpin({ name }) {
    await call("DELETE", path`v1/edges/${name}/pin`);
    await view.refresh();
    return `${name} follows the live version.`;
  }
  const testReport = (report) => [
    h(
      "p.padded",
      report.passed ? badge("passed", "good") : badge("failed", "bad"),
      " ",
      report.message,
    ),
    table(TEST_COLUMNS, report.emitters),
  ];
  const edgeCard = (edge) =>
    card(
      [text(edge.name), " ", badge(edge.state, STATES[edge.state][0])],
      [
        edge.error ? h("p.padded.problem", { role: "alert" }, edge.error) : null,
        facts({
          Site: text(edge.site),
          Model: [
            version(edge.model_version),
            " ",
            edge.pinned_version > 0 && badge("pinned", "warn"),
          ],
          "Last contact": ago(edge.last_contact),
          "Last pulse": ago(edge.last_pulse),
          "Records waiting": `${count(edge.backlog_records)} (${bytes(edge.backlog_bytes)})`,
          "Records dropped": h(
            edge.dropped_records ? "span.problem" : "span",
            count(edge.dropped_records),
          ),
        }),
        edge.receivers.length > 0 && table(RECEIVER_COLUMNS, edge.receivers),
        Object.hasOwn(tests, edge.name) && testReport(tests[edge.name]),
      ],
      button("Self-test", () => test(edge)),
      edge.pinned_version ? button("Unpin", () => unpin(edge)) : button("Pin", () => pin(edge)),
    );
  const view = region(
    signal,
    async () => ({ ...(await get("v1/edges")), tests }),
    ({ edges }) =>
      edges.length
        ? edges.map(edgeCard)
        : empty("No edge has reported", "Start one with pulseid edge."),
  );
  return [
    heading("Edges", "The machines that identify pulses, and the receivers that feed them."),
    view,
  ];
}
