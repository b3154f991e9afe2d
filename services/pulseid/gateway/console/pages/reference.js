// The REST API, drawn from the gateway's own OpenAPI description.

import { download, get } from "../api.js";
import { badge, button, card, h, heading, region, table } from "../dom.js";

const TONES = { get: "good", post: "accent", put: "warn", patch: "warn", delete: "bad" };

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const prose = (text = "") => text.split("`").map((part, i) => (i % 2 ? h("code", part) : part));

function command(method, route, { parameters = [] }, type, example) {
  const query = new URLSearchParams();
  for (const { name, in: place, required, schema } of parameters) {
    const value = schema.examples?.[0] ?? name.toUpperCase();
    if (place === "path") route = route.replace(`{${name}}`, encodeURIComponent(value));
    else if (place === "query" && required) query.set(name, value);
  }
  const url = new URL(`.${route}${query.size ? `?${query}` : ""}`, location.href).href;
  const lines = [`curl -X ${method.toUpperCase()} ${quoted(url)}`];
  lines.push('-H "Authorization: Bearer $PULSEID_TOKEN"');
  if (example !== undefined) {
    const body = typeof example === "string" ? example : JSON.stringify(example);
    lines.push(`-H 'Content-Type: ${type}'`, `--data-binary ${quoted(body)}`);
  } else if (type) lines.push("--data-binary @FILE");
  return h("pre", lines.join(" \\\n  "));
}

function operation([method, route, about]) {
  const content = Object.entries(about.requestBody?.content ?? {});
  const examples = content.flatMap(([type, { examples = {} }]) =>
    Object.values(examples).map(({ value }) => command(method, route, about, type, value)),
  );
  const columns = [
    ["Parameter", (one) => h("code", one.name)],
    ["In", (one) => one.in],
    ["Meaning", (one) => h("span.wraps", prose(one.description))],
  ];
  return h(
    "details.route",
    h("summary", badge(method.toUpperCase(), TONES[method]), h("code", route), about.summary),
    h(
      "div.stack.padded",
      about.description && h("p", prose(about.description)),
      about.parameters && table(columns, about.parameters),
      examples.length ? examples : command(method, route, about, content[0]?.[0]),
    ),
  );
}

function draw({ paths }) {
  const operations = Object.entries(paths).flatMap(([route, methods]) =>
    Object.entries(methods).map(([method, about]) => [method, route, about]),
  );
  const groups = Object.groupBy(operations, ([, , about]) => about.tags[0]);
  return Object.entries(groups).map(([tag, group]) => card(tag, h("div", group.map(operation))));
}

export const referencePage = (signal) => [
  heading(
    "API",
    "Everything that the console does is one of these calls.",
    button("Download OpenAPI", () => download("openapi.json", {}, "pulseid-openapi.json")),
  ),
  region(signal, () => get("openapi.json"), draw, 0),
];
