// The files of a change. The first diff is part of the page; the others load near the viewport.

import { fetchFragment, fetchJson } from "./api.js";
import { $, $$, cloneTemplate, createElement, delegateEvent, showToast } from "./dom.js";
import { buildTree } from "./tree.js";

const MAX_EAGER_FILES = 40;
const narrowViewport = matchMedia("(max-width: 760px)");

export const getLayout = () => (narrowViewport.matches ? "unified" : (localStorage.getItem("layout") ?? "unified"));

export function showFiles(page, { changeQuery, draft, signal, onLoad }) {
  const list = $("#files", page);
  const sections = [];
  const requestedViews = new Map();
  const stats = new Map();
  const viewportObserver = new IntersectionObserver(
    (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && loadDiff(target)),
    { rootMargin: "1200px" },
  );
  let buttons = [];
  let current;

  const getIndex = (section) => Number(section.dataset.index);

  function fetchDiff(section, parameters) {
    const query = { ...changeQuery, index: getIndex(section), layout: getLayout(), ...parameters };
    return fetchFragment("review/file", query, signal);
  }

  function addSection(path) {
    const section = cloneTemplate("file");
    section.dataset.index = sections.push(section) - 1;
    $(".path", section).textContent = path;
    return section;
  }

  function setContent(section, content) {
    for (const old of $$(".content", section)) old.remove();
    section.append(content);
    const counts = [Number(content.dataset.added), Number(content.dataset.removed)];
    showStat($(".stat", section), counts);
    stats.set(section, counts);
    onLoad(section);
    showTotals();
  }

  function loadDiff(section, expanded = $(".content", section).dataset.expanded === "true") {
    const key = `${getLayout()} ${expanded}`;
    if (requestedViews.get(section) === key) return;
    requestedViews.set(section, key);
    return fetchDiff(section, { expanded }).then(
      (content) => requestedViews.get(section) === key && setContent(section, content),
      (error) => {
        requestedViews.delete(section);
        const retry = createElement("button", { onclick: () => loadDiff(section, expanded) }, "Try again");
        const notice = createElement("p", { className: "note" }, `Not shown: ${error.message}`, retry);
        $(".content", section).replaceChildren(notice);
      },
    );
  }

  async function loadNextPage(button) {
    const section = button.closest(".file");
    const { expanded } = button.parentElement.dataset;
    button.disabled = true;
    try {
      const rest = await fetchDiff(section, { start: button.dataset.rest, expanded });
      button.replaceWith(...$$(".diff, .rest", rest));
      onLoad(section);
    } catch (error) {
      button.disabled = false;
      showToast(error.message);
    }
  }

  function showTotals() {
    if (stats.size !== buttons.length) return;
    const sum = (side) => [...stats.values()].reduce((total, counts) => total + counts[side], 0);
    showStat($("#totals", page), [sum(0), sum(1)]);
  }

  function setFolded(section, folded) {
    section.classList.toggle("folded", folded);
    $(".fold", section).ariaExpanded = !folded;
  }

  function showViewed(section, viewed) {
    $("header input", section).checked = viewed;
    buttons[getIndex(section)]?.classList.toggle("viewed", viewed);
    setFolded(section, viewed);
  }

  function showViewedCount() {
    const count = Object.values(draft.read().viewed).filter(Boolean).length;
    $("#viewed", page).textContent = count ? `${count.toLocaleString("en")} viewed` : "";
  }

  function setViewed(section, viewed) {
    draft.update((item) => (item.viewed[getIndex(section)] = viewed));
    showViewed(section, viewed);
    showViewedCount();
    section.scrollIntoView({ block: "nearest" });
  }

  function selectFile(section) {
    if (!section || section === current) return;
    if (current) buttons[getIndex(current)]?.removeAttribute("aria-current");
    current = section;
    const button = buttons[getIndex(section)];
    if (!button) return;
    button.ariaCurrent = "true";
    const tree = $("#tree", page);
    const top = button.getBoundingClientRect().top - tree.getBoundingClientRect().top;
    if (top < 0 || top > tree.clientHeight - 30) tree.scrollTop += top - tree.clientHeight / 2;
  }

  async function jumpToFile(section) {
    if (!section) return;
    selectFile(section);
    await loadDiff(section);
    if (section !== current) return;
    $(".fold", section).focus({ preventScroll: true });
    section.scrollIntoView();
  }

  function moveToFile(direction) {
    const visibleSections = sections.filter((section) => !section.hidden);
    const isInList = list.contains(document.activeElement) || list.getBoundingClientRect().top < 100;
    jumpToFile(visibleSections[isInList ? visibleSections.indexOf(current) + direction : 0]);
  }

  function followScrolling() {
    const focused = list.contains(document.activeElement) && document.activeElement.getBoundingClientRect();
    if (focused && focused.top > 0 && focused.top < innerHeight) return;
    const { left, width } = list.getBoundingClientRect();
    selectFile(document.elementFromPoint(left + width / 2, 90)?.closest(".file"));
  }

  function filterFiles(text) {
    for (const [index, button] of buttons.entries()) {
      button.hidden = sections[index].hidden = !button.title.toLowerCase().includes(text.toLowerCase());
    }
    const hidden = buttons.filter((button) => button.hidden).length;
    $("#filtered", page).textContent = hidden ? `${hidden.toLocaleString("en")} hidden by the filter` : "";
  }

  function showLayout() {
    for (const button of $$("[data-layout]", page)) button.ariaPressed = button.dataset.layout === getLayout();
    viewportObserver.disconnect();
    for (const section of sections) {
      if (sections.length <= MAX_EAGER_FILES) loadDiff(section);
      else viewportObserver.observe(section);
    }
  }

  function setLayout(layout) {
    localStorage.setItem("layout", layout);
    showLayout();
  }

  async function addRemainingFiles() {
    const files = await fetchJson("review/tree", changeQuery, signal);
    const { viewed } = draft.read();
    buttons = buildTree($("#tree", page), files);
    for (const [index, [path, kind]] of files.entries()) {
      const section = sections[index] ?? list.appendChild(addSection(path));
      Object.assign($(".pill", section), { hidden: kind === "edited", textContent: kind, className: `pill ${kind}` });
      if (viewed[index]) showViewed(section, true);
    }
    buttons[getIndex(current)].ariaCurrent = "true";
    showViewedCount();
    showTotals();
    showLayout();
  }

  const first = list.firstElementChild;
  current = list.appendChild(addSection(list.dataset.first));
  requestedViews.set(current, `${getLayout()} false`);
  setContent(current, first);
  // Deferred until the first diff is painted, so that a long file list does not delay it.
  requestAnimationFrame(() => {
    setTimeout(() => addRemainingFiles().catch((error) => signal.aborted || showToast(error.message, 60)));
  });

  delegateEvent(page, "click", "#tree button", (button) => jumpToFile(sections[button.value]));
  delegateEvent(page, "click", "[data-layout]", (button) => setLayout(button.dataset.layout));
  delegateEvent(page, "input", "#search", (input) => filterFiles(input.value));
  delegateEvent(page, "keydown", "#search", (_, event) => {
    if (event.key === "Enter") jumpToFile(sections.find((section) => !section.hidden));
  });
  delegateEvent(list, "click", ".fold", (button) => setFolded(button.closest(".file"), button.ariaExpanded === "true"));
  delegateEvent(list, "change", "header input", (checkbox) => setViewed(checkbox.closest(".file"), checkbox.checked));
  delegateEvent(list, "click", "[data-unfold]", (button) => loadDiff(button.closest(".file"), true));
  delegateEvent(list, "click", "[data-rest]", loadNextPage);
  delegateEvent(list, "focusin", ".file", selectFile);
  addEventListener("scroll", followScrolling, { signal });
  narrowViewport.addEventListener("change", showLayout, { signal });
  signal.addEventListener("abort", () => viewportObserver.disconnect());

  return {
    getCurrentSection: () => current,
    keys: {
      j: () => moveToFile(1),
      k: () => moveToFile(-1),
      v: () => setViewed(current, !$("header input", current).checked),
      e: () => loadDiff(current, $(".content", current).dataset.expanded !== "true"),
      u: () => setLayout(getLayout() === "split" ? "unified" : "split"),
    },
  };
}

function showStat(container, [added, removed]) {
  const renderCount = (className, sign, count) =>
    count ? createElement("span", { className }, sign + count.toLocaleString("en")) : "";
  container.replaceChildren(renderCount("created", "+", added), renderCount("deleted", "−", removed));
}
