// Building blocks of the pages. Strings only ever become text nodes, so users' text stays text.

/** An element: `h("a.button", { href }, "Open")`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (name === "style") Object.assign(element.style, value);
      else if (value != null && value !== false) element.setAttribute(name, value);
    }
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(
    ...children.flat(Infinity).filter((one) => one != null && one !== false && one !== ""),
  );
  return element;
}

export function icon(outline) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(svg.namespaceURI, "path")).setAttribute("d", outline);
  return svg;
}

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p", about)), h("div.actions", actions));

export const card = (title, body, ...actions) =>
  h("section.card", title && h("header", h("h2", title), h("div.actions", actions)), body);

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const empty = (title, advice) => h("div.state", h("strong", title), h("p", advice));
export const loading = (text = "Loading") => h("div.state", h("div.spinner"), h("p", text));

export const failure = (error, retry) =>
  h(
    "div.state.failed",
    { role: "alert" },
    h("strong", "That did not work"),
    h("p", error.message),
    retry && button("Try again", retry),
  );

export const facts = (pairs) =>
  h(
    "dl.facts",
    Object.entries(pairs).map(([name, is]) => h("div", h("dt", name), h("dd", is))),
  );

/** Each column is [title, row => cell]; a title that starts with "#" is aligned as a number. */
export function table(columns, rows, onOpen) {
  const kind = (title) => (title.startsWith("#") ? ".number" : "");
  const line = (row) =>
    h(
      onOpen ? "tr.opens" : "tr",
      { onclick: (event) => event.target.closest("a, button") || onOpen?.(row) },
      columns.map(([title, cell]) => h(`td${kind(title)}`, cell(row))),
    );
  const titles = columns.map(([title]) => h(`th${kind(title)}`, title.replace(/^#/, "")));
  return h("div.scrolls", h("table", h("thead", h("tr", titles)), h("tbody", rows.map(line))));
}

export function toast(text, tone = "good") {
  const note = document.getElementById("toasts").appendChild(h(`div.toast.${tone}`, text));
  setTimeout(() => note.remove(), tone === "bad" ? 12000 : 5000);
}

/** Run `action` with its button disabled; toast the text it returns, or its error. */
async function perform(control, action) {
  control.disabled = true;
  try {
    const done = await action();
    if (typeof done === "string") toast(done);
  } catch (error) {
    toast(error.message, "bad");
  }
  control.disabled = false;
}

export function button(text, action, tone = "plain") {
  const onclick = (event) => perform(event.currentTarget, action);
  return h(`button.${tone}`, { type: "button", onclick }, text);
}

/** One text field and its button. */
export function nameForm(placeholder, verb, action) {
  const input = h("input", { placeholder, "aria-label": placeholder, required: true });
  const submit = h("button.primary", verb);
  const onsubmit = (event) => {
    event.preventDefault();
    perform(submit, async () => {
      const done = await action(input.value.trim());
      input.value = "";
      input.blur();
      return done;
    });
  };
  return h("form.inline", { onsubmit }, input, submit);
}

/** Ask before acting. Resolves to whether the operator agreed. */
export function ask(title, body, verb) {
  const dialog = h(
    "dialog",
    h(
      "form",
      { method: "dialog" },
      h("h2", title),
      h("div", body),
      h(
        "div.actions",
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h("button.primary", { value: "yes" }, verb),
      ),
    ),
  );
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

/**
 * A region that shows `draw(await load())`, and loads again every `everyMs` until `signal` aborts
 * and on `.refresh()`. A timed refresh never disturbs what the operator is typing or reading.
 */
export function region(signal, load, draw, everyMs = 3000) {
  const element = h("div.region", loading());
  let shown, timer;
  let latest = 0;
  const inUse = () =>
    [...element.querySelectorAll("input")].some((i) => i.value || i === document.activeElement) ||
    element.querySelector(":active, button:disabled") !== null;
  async function update(timed) {
    clearTimeout(timer);
    const turn = ++latest;
    try {
      const data = await load();
      const text = JSON.stringify(data);
      if (turn === latest && text !== shown && !(timed && inUse())) {
        fill(element, draw(data));
        shown = text;
      }
    } catch (error) {
      shown = undefined;
      if (turn === latest) fill(element, failure(error, element.refresh));
    }
    if (turn === latest && everyMs)
      timer = setTimeout(() => signal.aborted || update(true), everyMs);
  }
  element.refresh = () => update(false);
  element.refresh();
  return element;
}
