// The page of one run, refreshed by polling.

import { fetchFragment, poll, postJson } from "./api.js";
import { $, patchDom, delegateEvent, onSubmit, showToast } from "./dom.js";
import { followLogs } from "./logs.js";

export async function showRun({ run, query, signal, show }) {
  let currentQuery = { run, node: query.get("node") };
  const page = show(await fetchFragment("run", currentQuery, signal));
  const dialog = $("#cancelling", page);

  async function refresh() {
    const sentQuery = currentQuery;
    const updated = await fetchFragment("run", sentQuery, signal);
    if (sentQuery === currentQuery) patchDom(page, updated);
  }

  delegateEvent(page, "click", "a[data-stay]", (link, event) => {
    event.preventDefault();
    history.replaceState(null, "", link.getAttribute("href"));
    currentQuery = { run, node: new URLSearchParams(location.search).get("node") };
    refresh().catch((error) => signal.aborted || showToast(error.message));
  });
  delegateEvent(page, "click", "#cancel", () => dialog.showModal());
  onSubmit($("form", dialog), async () => {
    showToast(`The run is ${(await postJson("cancel", { run })).status}.`);
    dialog.close();
    await refresh();
  });
  followLogs(page, run, signal);
  // A run that has ended may still be retried under the same id.
  const isOpen = () => ["running", "waiting"].includes(page.dataset.status);
  let pollCount = 0;
  poll(0.8, signal, async () => {
    if (isOpen() || ++pollCount % 12 === 0) await refresh();
  });
  return { keys: { r: () => $("#waits a", page)?.click() } };
}
