// The inbox and the list of runs.

import { fetchFragment, poll } from "./api.js";
import { $, patchDom, delegateEvent, showToast } from "./dom.js";

export async function showInbox({ signal, show }) {
  const page = show(await fetchFragment("inbox", {}, signal));
  poll(2, signal, async () => patchDom(page, await fetchFragment("inbox", {}, signal)));
  return {};
}

export async function showRuns({ query, signal, show }) {
  let currentQuery = { q: query.get("q") };
  let debounceTimer;
  const page = show(await fetchFragment("runs", currentQuery, signal));

  async function refresh() {
    const sentQuery = currentQuery;
    const updated = await fetchFragment("runs", sentQuery, signal);
    if (sentQuery === currentQuery) patchDom(page, updated);
  }

  function setQuery(newQuery) {
    if (signal.aborted) return;
    currentQuery = newQuery;
    history.replaceState(null, "", currentQuery.q ? `/runs?${new URLSearchParams({ q: currentQuery.q })}` : "/runs");
    refresh().catch((error) => signal.aborted || showToast(error.message));
  }

  delegateEvent(page, "input", "#search", (input) => {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => setQuery({ q: input.value }), 150);
  });
  delegateEvent(page, "keydown", "#search", (_, event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    $("[data-row]", page)?.focus();
  });
  delegateEvent(page, "click", "[data-more]", (button) => setQuery({ ...currentQuery, limit: button.dataset.more }));
  poll(3, signal, () => currentQuery.q || refresh()); // A search reads every run, so it is not repeated.
  return {};
}
