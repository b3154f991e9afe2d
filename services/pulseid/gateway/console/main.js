// Sign-in, navigation, and the one event stream that the pages share.

import { follow, isSignedIn, signIn, signOut } from "./api.js";
import { button, empty, fill, h, icon } from "./dom.js";
import { candidatesPage } from "./pages/candidates.js";
import { edgesPage } from "./pages/edges.js";
import { galleryPage } from "./pages/gallery.js";
import { identifyPage } from "./pages/identify.js";
import { keepPulses, livePage } from "./pages/live.js";
import { modelsPage } from "./pages/models.js";
import { referencePage } from "./pages/reference.js";
import { trainsPage } from "./pages/trains.js";

const PAGES = {
  live: ["Live", livePage, "M2 17h4V7h4v10h4v-6h4v6h4"],
  trains: ["Trains", trainsPage, "M4 6h16M4 12h16M4 18h10"],
  unknowns: [
    "Unknowns",
    candidatesPage,
    "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M9.5 9.5a2.5 2.5 0 1 1 3.6 2.2c-.7.4-1.1.9-1.1 1.8M12 16.8v.01",
  ],
  identify: ["Identify a file", identifyPage, "M12 16V4M7 9l5-5 5 5M4 15v5h16v-5"],
  gallery: ["Gallery", galleryPage, "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM13 13h7v7h-7z"],
  models: ["Models", modelsPage, "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5"],
  edges: ["Edges", edgesPage, "M4 4h16v7H4zM4 13h16v7H4zM8 7.5v.01M8 16.5v.01"],
  api: ["API", referencePage, "M8 7l-5 5 5 5M16 7l5 5-5 5"],
};

const app = document.getElementById("app");
const brand = () => h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), "pulseid");

function showSignIn() {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = h("p.problem", { role: "alert", hidden: true });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value.trim()).then(showConsole, (error) => {
      fill(problem, error.message).hidden = false;
    });
  };
  const form = h(
    "form.card",
    { onsubmit },
    brand(),
    h(
      "p.muted",
      "Sign in with the operator's token: PULSEID_TOKEN, or the one made in the data folder at first start.",
    ),
    h("label.field", "Token", token),
    problem,
    h("button.primary", "Sign in"),
  );
  fill(app, h("div.gate", form));
  token.focus();
}

function showConsole() {
  const session = new AbortController();
  const [main, link] = [h("main"), h("span.link", "Connecting")];
  const links = Object.entries(PAGES).map(([name, [title, , outline]]) =>
    h("a", { href: `#/${name}` }, icon(outline), title),
  );
  const side = h("div", brand(), h("nav", links), h("footer", link, button("Sign out", signOut)));
  fill(app, h("div.frame", h("aside.side", side), main));

  let visit = new AbortController();
  function route() {
    visit.abort();
    visit = new AbortController();
    const [path, query] = location.hash.slice(2).split("?");
    const name = path || "live";
    const [title, page] = Object.hasOwn(PAGES, name) ? PAGES[name] : ["No such page"];
    for (const one of links) one.ariaCurrent = one.hash === `#/${name}` ? "page" : null;
    document.title = `${title} · pulseid`;
    const given = Object.fromEntries(new URLSearchParams(query));
    fill(main, page ? page(visit.signal, given) : empty(title, "Choose one from the menu."));
    scrollTo(0, 0);
  }
  function leave() {
    session.abort();
    visit.abort();
    showSignIn();
  }
  addEventListener("hashchange", route, { signal: session.signal });
  addEventListener("signout", leave, { signal: session.signal });
  follow(session.signal, keepPulses, (connected) => {
    fill(link, connected ? "Connected" : "Reconnecting").classList.toggle("up", connected);
  });
  route();
}

if (isSignedIn()) showConsole();
else showSignIn();
