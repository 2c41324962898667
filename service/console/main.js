// Chooses the page from the address, and keeps it fresh.
// A page is a function that fills <main>, and may give another that refreshes it.

import { hasToken, signIn } from "./api.js";
import { empty, field, h, problem } from "./dom.js";
import { editorPage } from "./editor.js";
import { jobPage } from "./job.js";
import { clustersPage, jobsPage } from "./lists.js";

const REFRESH_MILLIS = 1000;
const connection = document.querySelector("#connection");
const missingPage = (main) => main.append(empty("There is nothing here", h("a", { href: "#/" }, "See all jobs")));
const PAGES = [
  [/^\/?$/, jobsPage],
  [/^\/clusters$/, clustersPage],
  [/^\/new$/, editorPage],
  [/^\/jobs\/([a-z0-9-]+)\/edit$/, editorPage],
  [/^\/jobs\/([a-z0-9-]+)$/, jobPage],
  [/^/, missingPage],
];

// A slow answer for the page before then lands in an element that is gone.
function newMain() {
  const main = h("main", { tabindex: -1 });
  document.querySelector("main").replaceWith(main);
  return main;
}

function signInPage(main, isWrong) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value.trim());
    show();
  };
  main.append(
    h("form", { class: "card sign-in", onsubmit },
      h("h1", {}, "Sign in"),
      field("Token", token, "It is HYBRID_SERVICE_TOKEN, or in the file “token” in the service's home."),
      isWrong ? problem({ message: "That is not the service's token" }) : null,
      h("button", { class: "primary" }, "Sign in")),
  );
  token.focus();
}

async function show() {
  const [path, query] = location.hash.slice(1).split("?");
  const token = new URLSearchParams(query).get("token");
  if (token) {
    signIn(token);
    history.replaceState(null, "", `#${path}`);
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = (link.hash === "#/clusters") === (path === "/clusters") ? "page" : null;
  }
  const main = newMain();
  if (!hasToken()) return signInPage(main, false);
  const [pattern, page] = PAGES.find(([own]) => own.test(path));
  main.focus({ preventScroll: true });
  let refresh;
  while (main.isConnected) {
    try {
      refresh ??= await page(main, ...pattern.exec(path).slice(1));
      if (refresh && !document.hidden) await refresh();
      connection.textContent = "";
      if (!refresh) return;
    } catch (failure) {
      if (!main.isConnected) return;
      if (failure.status === 401) return signInPage(newMain(), true);
      if (failure.status === 404) return missingPage(newMain());
      connection.textContent = failure.message;
    }
    await new Promise((wake) => setTimeout(wake, REFRESH_MILLIS));
  }
}

addEventListener("hashchange", show);
show();
