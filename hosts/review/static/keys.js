// Keyboard shortcuts. Each view adds shortcuts. A handler returns false to keep the browser's default.

import { $, $$ } from "./dom.js";

const GLOBAL_SHORTCUTS = {
  "?": () => $("#keys").showModal(),
  "/": () => $("#search")?.focus(),
  j: () => moveRow(1),
  k: () => moveRow(-1),
};

export function listenForKeys(getViewShortcuts) {
  let previousKey = "";
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const form = target.closest("form");
    const isTyping = target.matches("textarea, input:not([type=checkbox])");
    if (event.isComposing || event.altKey) return;
    if (event.ctrlKey || event.metaKey) {
      if (key === "Enter" && form) {
        event.preventDefault();
        form.requestSubmit();
      }
    } else if (isTyping && !target.closest("dialog")) {
      if (key === "Escape") target.blur();
    } else if (!$("dialog[open]")) {
      const keys = { ...GLOBAL_SHORTCUTS, ...getViewShortcuts() };
      const handler = keys[`${previousKey} ${key}`] ?? keys[key];
      previousKey = key;
      if (handler && handler() !== false) event.preventDefault();
    }
  });
}

function moveRow(step) {
  const rows = $$("[data-row]");
  rows[Math.max(0, rows.indexOf(document.activeElement) + step)]?.focus();
}
