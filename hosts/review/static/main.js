// Entry point: routes the URL to a view, and sets up what all views share.

import { fetchJson, poll, signIn } from "./api.js";
import { $, $$, cloneTemplate, delegateEvent, onSubmit, showCount } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { showInbox, showRuns } from "./lists.js";
import { showReview } from "./review.js";
import { showRun } from "./run.js";

let navigation = new AbortController();
let view = {};
let waitingCount = 0;

function navigate(url) {
  history.pushState(null, "", url);
  return route();
}

async function route() {
  navigation.abort();
  navigation = new AbortController();
  view = {};
  const { signal } = navigation;
  const query = new URLSearchParams(location.search);
  const [, section, ...rest] = location.pathname.split("/");
  const show = (page) => {
    signal.throwIfAborted();
    $("main").replaceChildren(page);
    $("main").focus({ preventScroll: true });
    scrollTo(0, 0);
    showTitle();
    return page;
  };
  for (const link of $$(".top nav a")) link.ariaCurrent = link.pathname === `/${section}` ? "page" : null;
  try {
    const run = decodeURIComponent(rest.join("/"));
    const showView = !section ? showInbox : !run ? showRuns : query.has("review") ? showReview : showRun;
    view = await showView({ run, query, signal, show, navigate });
    refreshSummary();
  } catch (error) {
    if (!signal.aborted) show(error.status === 401 ? renderSignInForm() : renderError(error));
  }
}

function renderError(error) {
  const page = cloneTemplate("problem");
  $("[role=alert]", page).textContent = error.message;
  return page;
}

function renderSignInForm() {
  const form = cloneTemplate("sign-in");
  onSubmit(form, async (data) => {
    const input = data.get("token").trim();
    await signIn((URL.canParse(input) && new URL(input).searchParams.get("token")) || input).catch((error) => {
      throw error.status === 401 ? new Error("That is not this server's token.") : error;
    });
    await route();
  });
  return form;
}

async function refreshSummary() {
  const summary = await fetchJson("summary", {}).catch(() => null);
  waitingCount = summary?.waiting ?? 0;
  $("#actor").textContent = summary?.actor ?? "";
  showCount($("#waiting"), waitingCount);
  showTitle();
}

function showTitle() {
  const name = $("[data-title]")?.dataset.title;
  document.title = `${waitingCount ? `(${waitingCount}) ` : ""}${name ? `${name} · ` : ""}Sealrun`;
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (localStorage.getItem("theme") || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme === system ? "" : theme);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
delegateEvent(document, "click", "#theme", switchTheme);
delegateEvent(document, "click", "#show-keys", () => $("#keys").showModal());
delegateEvent(document, "click", "[data-close]", (button) => button.closest("dialog").close());
delegateEvent(document, "click", "a[href^='/']", (link, event) => {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  navigate(link.getAttribute("href"));
});
addEventListener("popstate", route);
listenForKeys(() => ({ "g i": () => navigate("/"), "g r": () => navigate("/runs"), ...view.keys }));

const url = new URL(location);
if (url.searchParams.has("token")) {
  const token = url.searchParams.get("token");
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
  await signIn(token).catch(() => {}); // The view displays the error.
}
route();
poll(5, null, refreshSummary);
