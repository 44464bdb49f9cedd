// Comments on lines. They are saved as they are typed, and sent with the decision.

import { $, $$, cloneTemplate, delegateEvent, showCount } from "./dom.js";

export function initComments(page, draft) {
  const canComment = () => $("#status-bar", page).dataset.current === "true";
  const updateCount = () => showCount($("#comment-count", page), Object.keys(draft.read().comments).length);
  const getCommentKey = (cell) => `${cell.closest(".file").dataset.index} ${cell.dataset.side} ${cell.dataset.line}`;

  function saveComment(cell, text) {
    const { side, line } = cell.dataset;
    const path = $(".path", cell.closest(".file")).textContent;
    const code = cell.textContent.slice(0, 400).toWellFormed();
    draft.update(({ comments }) => {
      if (text.trim()) comments[getCommentKey(cell)] = { path, side, line, text, code };
      else delete comments[getCommentKey(cell)];
    });
    updateCount();
  }

  function insertEditor(cell, text) {
    const row = cloneTemplate("comment");
    const textarea = $("textarea", row);
    const isSplit = cell.closest(".split");
    row.dataset.for = getCommentKey(cell);
    row.classList.toggle("right", Boolean(isSplit) && cell.dataset.side === "new");
    row.cells[0].colSpan = isSplit ? 4 : 3;
    textarea.value = text;
    const closeEditor = (event) => {
      event.preventDefault();
      row.classList.remove("editing");
      if (!textarea.value.trim()) row.remove();
      cell.tabIndex = -1;
      cell.focus({ preventScroll: true });
    };
    textarea.addEventListener("focus", () => row.classList.add("editing"));
    textarea.addEventListener("input", () => saveComment(cell, textarea.value));
    textarea.addEventListener("keydown", (event) => event.key === "Escape" && closeEditor(event));
    row.addEventListener("submit", closeEditor);
    delegateEvent(row, "click", "[data-remove]", (_, event) => {
      saveComment(cell, (textarea.value = ""));
      closeEditor(event);
    });
    cell.parentElement.after(row);
    return row;
  }

  function editComment(cell) {
    if (!canComment()) return;
    const row = $(`tr[data-for="${getCommentKey(cell)}"]`, page) ?? insertEditor(cell, "");
    $("textarea", row).focus();
  }

  function restoreComments(section) {
    for (const [key, { side, line, text }] of Object.entries(draft.read().comments)) {
      if (!key.startsWith(`${section.dataset.index} `) || $(`tr[data-for="${key}"]`, section)) continue;
      const cell = $(`[data-side="${side}"][data-line="${line}"]`, section);
      if (cell) insertEditor(cell, text);
    }
  }

  delegateEvent(page, "click", "td.number", (numberCell) => {
    const cell = $$("td.code", numberCell.parentElement).find((code) => code.cellIndex > numberCell.cellIndex);
    // A context line is identified by its new line number, so that both layouts display the comment.
    editComment(cell.matches(".context") ? numberCell.parentElement.lastElementChild : cell);
  });
  updateCount();
  return { editComment, restoreComments };
}
