// Follows the log of each attempt whose row is open.

import { fetchJson, poll } from "./api.js";
import { $$ } from "./dom.js";

const MAX_CHUNKS = 2000;

export function followLogs(page, run, signal) {
  const positions = new WeakMap();

  async function appendChunk(log) {
    const position = positions.get(log) ?? { offset: 0 };
    if (position.ended || position.busy) return;
    positions.set(log, { ...position, busy: true });
    try {
      const chunk = await fetchJson("log", { run, attempt: log.dataset.log, offset: position.offset }, signal);
      const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
      if (chunk.text) log.append(chunk.text);
      if (log.childNodes.length > MAX_CHUNKS) log.firstChild.remove();
      if (atEnd) log.scrollTop = log.scrollHeight;
      log.dataset.empty = chunk.ended ? "It printed nothing." : "Nothing printed yet.";
      positions.set(log, chunk);
    } catch (error) {
      log.dataset.empty = error.message;
      positions.set(log, position);
    }
  }

  const updateOpenLogs = () => Promise.all($$("details[open] [data-log]", page).map(appendChunk));
  page.addEventListener("toggle", updateOpenLogs, true);
  updateOpenLogs();
  poll(0.7, signal, updateOpenLogs);
}
