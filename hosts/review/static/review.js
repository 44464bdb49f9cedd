// The page of one request: its change, its comments and its decision.

import { fetchFragment, poll } from "./api.js";
import { initComments } from "./comments.js";
import { initLineCursor } from "./cursor.js";
import { initDecisions } from "./decisions.js";
import { $, patchDom } from "./dom.js";
import { openDraft } from "./drafts.js";
import { getLayout, showFiles } from "./files.js";
import { followLogs } from "./logs.js";

export async function showReview({ run, query, signal, show, navigate }) {
  const page = show(await fetchFragment("review", { run, digest: query.get("review"), layout: getLayout() }, signal));
  const { digest } = page.dataset;
  history.replaceState(null, "", `?review=${digest}`);
  const draft = openDraft(digest || page.dataset.tree);
  const statusBar = $("#status-bar", page);

  async function refresh() {
    patchDom(statusBar, await fetchFragment("review/status", { run, digest }, signal));
    return statusBar.dataset.ended !== "true";
  }

  const keys = initDecisions(page, { run, digest, draft, refresh, navigate });
  followLogs(page, run, signal);
  if (digest) poll(2, signal, refresh);
  if (!$("#files", page)) return { keys };

  const comments = initComments(page, draft);
  const changeQuery = { run, digest, tree: page.dataset.tree };
  const files = showFiles(page, { changeQuery, draft, signal, onLoad: comments.restoreComments });
  return { keys: { ...keys, ...files.keys, ...initLineCursor(page, files, comments) } };
}
