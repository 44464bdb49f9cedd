// The decision dialogs. Each submits only the digest that this page was loaded with.

import { postJson } from "./api.js";
import { $, $$, createElement, delegateEvent, onSubmit, showToast } from "./dom.js";

const SUCCESS_MESSAGES = { approve: "Approved.", "send back": "Sent back.", deny: "Denied." };

function renderComment({ path, line, text }) {
  return createElement("li", {}, createElement("code", {}, `${path}:${line}`), ` ${text}`);
}

export function initDecisions(page, { run, digest, draft, refresh, navigate }) {
  const answerForm = $("#answer", page);

  function buildDecision(choice, form) {
    const note = form.elements.note;
    return { run, digest, choice, ...(note && { note: note.value, comments: Object.values(draft.read().comments) }) };
  }

  async function submitDecision(body, successMessage) {
    try {
      await postJson("decide", body);
    } catch (error) {
      refresh().catch(() => {});
      throw error;
    }
    draft.discard();
    showToast(successMessage);
    await navigate(location.pathname);
  }

  async function showCommand(choice, form) {
    const decision = (form.latest = buildDecision(choice, form));
    const { command = "", message = "" } = await postJson("command", decision).catch((error) => error);
    if (form.latest !== decision) return;
    $(".command", form).textContent = command;
    $(".error", form).textContent = message;
  }

  function openDialog(choice) {
    if (!$(`[data-choice="${choice}"]`, page)) return;
    const form = $(`dialog[data-for="${choice}"] form`, page);
    const { comments, note } = draft.read();
    $(".comment-list", form)?.replaceChildren(...Object.values(comments).map(renderComment));
    $(".error", form).textContent = "";
    if (form.elements.note) form.elements.note.value = note;
    if (form.dataset.path === "command") showCommand(choice, form);
    form.parentElement.showModal();
  }

  for (const form of $$("dialog[data-for] form", page)) {
    const choice = form.parentElement.dataset.for;
    const isSigned = form.dataset.path === "command";
    delegateEvent(form, "input", "textarea", (note) => {
      draft.update((item) => (item.note = note.value));
      if (isSigned) showCommand(choice, form);
    });
    onSubmit(form, async () => {
      if (!isSigned) return submitDecision(buildDecision(choice, form), SUCCESS_MESSAGES[choice]);
      await navigator.clipboard.writeText((await postJson("command", buildDecision(choice, form))).command);
      form.parentElement.close();
      showToast("Copied. Nothing is decided until you run it.");
    });
  }
  if (answerForm) {
    onSubmit(answerForm, (data) => {
      const decision = { ...buildDecision("approve", answerForm), form: Object.fromEntries(data) };
      return submitDecision(decision, "Answered.");
    });
  }
  delegateEvent(page, "click", "[data-choice]", (button) => openDialog(button.dataset.choice));
  // A single keystroke never submits a decision, so `a` only focuses the answer's first field.
  const approve = () => (answerForm ? $("input, textarea", answerForm).focus() : openDialog("approve"));
  return { a: approve, s: () => openDialog("send back"), d: () => openDialog("deny") };
}
