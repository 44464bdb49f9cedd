// Keyboard navigation in a diff. The cursor is the focused line.

import { $, $$, delegateEvent } from "./dom.js";

const LINE_SELECTOR = ".file:not(.folded, [hidden]) td.code:not(.context[data-side=old])";

export function initLineCursor(page, files, comments) {
  const getFocusedCell = () => document.activeElement.closest("td.code");

  function focusCell(cell, block) {
    cell.tabIndex = -1;
    cell.focus({ preventScroll: true });
    cell.scrollIntoView({ block });
  }

  /** Move from the focused cell or, without one, from the top of the current file. */
  function moveCursor(cells, step, block) {
    const from = getFocusedCell() ?? files.getCurrentSection();
    const documentPosition = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
    const cell = cells[step > 0 ? "find" : "findLast"]((cell) => from.compareDocumentPosition(cell) & documentPosition);
    if (cell) focusCell(cell, block);
  }

  const listChangeCells = () => $$(".file:not(.folded, [hidden]) .change", page).map((block) => $(".code", block));
  const createLineMover = (step) => () =>
    Boolean(getFocusedCell()) && moveCursor($$(LINE_SELECTOR, page), step, "nearest");

  delegateEvent(page, "click", LINE_SELECTOR, (cell) => getSelection().isCollapsed && focusCell(cell, "nearest"));
  return {
    n: () => moveCursor(listChangeCells(), 1, "center"),
    p: () => moveCursor(listChangeCells(), -1, "center"),
    ArrowDown: createLineMover(1),
    ArrowUp: createLineMover(-1),
    c: () => {
      if (!getFocusedCell()) moveCursor(listChangeCells(), 1, "center");
      if (getFocusedCell()) comments.editComment(getFocusedCell());
    },
  };
}
