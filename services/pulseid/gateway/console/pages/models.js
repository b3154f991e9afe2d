// Model versions with their gate reports, retraining, promotion and rollback.

import { call, download, get, post } from "../api.js";
import {
  ago,
  bytes,
  count,
  emitter,
  link,
  meter,
  outcome,
  percent,
  text,
  utc,
  version,
} from "../cells.js";
import { ask, badge, button, card, empty, facts, h, heading, region, table } from "../dom.js";

const JOB_TONES = {
  running: "accent",
  promoted: "good",
  pinned: "good",
  passed: "good",
  rejected: "bad",
  failed: "bad",
};
const MOST_CLASSES = 200;

const gateBadge = (gate) =>
  gate ? badge(gate.passed ? "passed" : "rejected", gate.passed ? "good" : "bad") : "–";
const change = (pair) => (pair ? `${percent(pair.live)} → ${percent(pair.candidate)}` : "–");

function gateCard({ version: number, gate }) {
  const title = `Gate report of version ${number}`;
  if (!gate)
    return card(title, empty("No report", "Only a retrained version goes through the gate."));
  const columns = [
    ["Emitter", (row) => [emitter(row.name), " ", row.live === null && badge("new", "accent")]],
    ["#Examples", (row) => count(row.rows)],
    ["#Recall before", (row) => percent(row.live)],
    ["#Recall now", (row) => percent(row.candidate)],
  ];
  const gain = (row) => row.candidate - (row.live ?? 2);
  const classes = (gate.classes ?? []).toSorted((a, b) => gain(a) - gain(b));
  return card(title, [
    facts({
      Result: gateBadge(gate),
      "Held-out examples": count(gate.held_out_rows ?? 0),
      "Mean recall": change(gate.mean_recall),
      "Strangers caught": change(gate.strangers_unknown),
    }),
    gate.reasons.map((reason) => h("p.padded.problem", reason)),
    classes.length > 0 && table(columns, classes.slice(0, MOST_CLASSES)),
  ]);
}

export function modelsPage(signal, { version: chosen, before }) {
  async function act(request) {
    const result = await request;
    await view.refresh();
    return result;
  }
  async function promote(row) {
    const force = row.gate?.passed === false;
    const warning = force ? "The gate rejected it. " : "";
    const body = `${warning}Every edge that is not pinned will serve its weights, with today's enrolments.`;
    if (!(await ask(`Promote version ${row.version}?`, body, "Promote"))) return;
    const request = call("POST", `v1/models/${row.version}/promote`, { query: { force } });
    return outcome("Promoted.", await act(request));
  }
  async function rollBack() {
    const body =
      "The previous weights come back. Enrolments stay, and automatic promotion is held.";
    if (!(await ask("Roll back?", body, "Roll back"))) return;
    return outcome("Rolled back.", await act(post("v1/rollout/rollback")));
  }

  const open = (row) => link("models", { version: row.version, ...(before && { before }) });
  const file = (row) =>
    download(`v1/models/${row.version}/file`, {}, `pulseid-${row.version}.safetensors`);
  const versionColumns = (live) => [
    [
      "Version",
      (row) => [
        h("a.name", { href: open(row) }, version(row.version)),
        " ",
        row.version === live && badge("live", "accent"),
      ],
    ],
    ["Note", (row) => h("span.wraps", text(row.note))],
    ["Made", (row) => ago(row.created)],
    ["#Emitters", (row) => count(row.emitters.length)],
    ["#Size", (row) => bytes(row.size_bytes)],
    ["Gate", (row) => gateBadge(row.gate)],
    [
      "",
      (row) =>
        h(
          "div.actions",
          row.version !== live && button("Promote", () => promote(row)),
          button("Download", () => file(row)),
        ),
    ],
  ];
  const cancel = (row) => button("Cancel", () => act(post(`v1/jobs/${row.id}/cancel`)), "bad");
  const jobColumns = [
    ["State", (row) => badge(row.state, JOB_TONES[row.state])],
    ["Started", (row) => ago(row.started)],
    [
      "Progress",
      (row) =>
        h(
          "span.wraps",
          row.state === "running" ? [meter(row.progress), ` ${row.stage}`] : row.message,
        ),
    ],
    ["", (row) => h("div.actions", row.state === "running" ? cancel(row) : version(row.version))],
  ];
  const changeColumns = [
    ["Time (UTC)", (row) => utc(row.time)],
    ["Change", (row) => [row.action, " ", row.edge && text(row.edge)]],
    ["Live", (row) => version(row.live)],
    ["Reason", (row) => h("span.wraps", text(row.reason))],
  ];

  const PAGE = 8;
  const load = () =>
    Promise.all([
      get("v1/models", { limit: PAGE, before }),
      get("v1/jobs", { limit: 3 }),
      get("v1/rollout", { limit: 6 }),
      get("v1/status"),
    ]).then(async (parts) => {
      const number = chosen ?? parts[3].weights_version;
      return [...parts, number ? await get(`v1/models/${+number}`) : null];
    });
  function draw([{ versions, live, held }, { jobs }, { changes }, status, reported]) {
    if (!versions.length)
      return empty("No versions", "The trainer publishes the first when it starts.");
    const oldest = versions.at(-1).version;
    const release = button("Release", () => act(post("v1/rollout/release")));
    return [
      held && h("div.notice", "Automatic promotion is held after a rollback.", release),
      card(
        "Versions",
        table(versionColumns(live), versions, (row) => (location.hash = open(row))),
        before && h("a.button", { href: "#/models" }, "Newest"),
        oldest > 1 && h("a.button", { href: link("models", { before: oldest }) }, "Older"),
      ),
      h(
        "div.pair",
        reported && gateCard(reported),
        h(
          "div.stack",
          card(
            "Retraining",
            jobs.length
              ? table(jobColumns, jobs)
              : empty("Not run yet", "It learns from operators' labels only."),
            h("span.muted", `${count(status.new_examples)} new labelled examples`),
          ),
          card("History", table(changeColumns, changes)),
        ),
      ),
    ];
  }
  const view = region(signal, load, draw, 1500);
  const retrain = button(
    "Retrain",
    () => act(post("v1/jobs")).then(() => "Retraining has started."),
    "primary",
  );
  return [
    heading(
      "Models",
      "Each change makes a new version, and the edges follow the live one.",
      button("Roll back", rollBack),
      retrain,
    ),
    view,
  ];
}
