// Calls to the gateway. The token lives only as long as the browser's tab.

const TOKEN = "pulseid-token";
const RETRY_MS = 2000;

export const isSignedIn = () => sessionStorage.getItem(TOKEN) !== null;

export async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new Error("That is not a token. Copy it again.");
  await send("GET", "v1/edges", { token });
  sessionStorage.setItem(TOKEN, token);
}

export function signOut() {
  sessionStorage.removeItem(TOKEN);
  dispatchEvent(new Event("signout"));
}

/** A path whose interpolated parts are each one segment, whatever they hold. */
export function path(fixed, ...parts) {
  return String.raw({ raw: fixed }, ...parts.map(encodeURIComponent));
}

async function send(method, url, { query = {}, json, body, signal, token } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const headers = { Authorization: `Bearer ${token ?? sessionStorage.getItem(TOKEN)}` };
  if (json) headers["Content-Type"] = "application/json";
  let response;
  try {
    response = await fetch(given.length ? `${url}?${new URLSearchParams(given)}` : url, {
      method,
      headers,
      signal,
      body: json ? JSON.stringify(json) : body,
    });
  } catch {
    throw new Error("The gateway does not answer. Check that it is running.");
  }
  if (response.ok) return response;
  if (response.status === 401 && !token) signOut();
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The gateway answered ${response.status}.`, {
    cause: problem.error,
  });
}

export const call = async (method, url, options) => (await send(method, url, options)).json();
export const get = (url, query) => call("GET", url, { query });
export const post = (url, json) => call("POST", url, { json });

export async function download(url, query, filename) {
  const href = URL.createObjectURL(await (await send("GET", url, { query })).blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  URL.revokeObjectURL(href);
}

/** Follow the event stream until `signal` aborts. EventSource cannot send a bearer token. */
export async function follow(signal, onEvent, onConnected) {
  while (!signal.aborted) {
    try {
      const response = await send("GET", "v1/events", { signal });
      onConnected(true);
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let unfinished = "";
      for (let part = await reader.read(); !part.done; part = await reader.read()) {
        const lines = (unfinished + part.value).split("\n");
        unfinished = lines.pop();
        for (const line of lines) if (line.startsWith("data:")) onEvent(JSON.parse(line.slice(5)));
      }
    } catch {
      // The indicator shows a lost link, and the next round tries again.
    }
    onConnected(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
