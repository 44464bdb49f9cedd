// DOM utilities. Only HTML that the server's templates escaped is parsed.

const policy = (window.trustedTypes ?? { createPolicy: (_, rules) => rules }).createPolicy("fragments", {
  createHTML: (html) => html,
});
const relativeTimeFormat = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
let toastTimer;

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const cloneTemplate = (id) => $(`template#${id}`).content.firstElementChild.cloneNode(true);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function parseHtml(html) {
  const template = document.createElement("template");
  template.innerHTML = policy.createHTML(html);
  for (const time of $$("time", template.content)) {
    const date = new Date(time.dateTime);
    const seconds = (date - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    time.textContent = unit ? relativeTimeFormat.format(Math.trunc(seconds / size), unit) : "just now";
    time.title = date.toLocaleString();
  }
  return template.content.firstElementChild;
}

/** Update `current` to match `target`. Preserves focus, scroll position, open rows and data-keep elements. */
export function patchDom(current, target) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.data !== target.data) current.data = target.data;
    return;
  }
  if (current.hasAttribute("data-keep")) return;
  for (const name of new Set([...current.getAttributeNames(), ...target.getAttributeNames()])) {
    const value = target.getAttribute(name);
    if (name === "open" || value === current.getAttribute(name)) continue;
    if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
  const targetChildren = indexChildren(target);
  const currentChildren = indexChildren(current);
  for (const [key, node] of currentChildren) if (!targetChildren.has(key)) node.remove();
  let next = current.firstChild;
  for (const [key, node] of targetChildren) {
    const match = currentChildren.get(key);
    if (match) patchDom(match, node);
    if (match && match === next) next = next.nextSibling;
    else current.insertBefore(match ?? node, next);
  }
}

/** Map each child to a key: its node name, the nearest preceding data-key, and its index after that. */
function indexChildren(parent) {
  const children = new Map();
  let anchor = "";
  let index = 0;
  for (const node of parent.childNodes) {
    if (node.dataset?.key) [anchor, index] = [node.dataset.key, 0];
    children.set(`${node.nodeName} ${anchor} ${index++}`, node);
  }
  return children;
}

export function delegateEvent(root, type, selector, handler) {
  root.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handler(target, event);
  });
}

/** Call `submit` on submission, never concurrently, and display its error in the form. */
export function onSubmit(form, submit) {
  const button = $("button:not([type=button])", form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = button.ariaDisabled = "true";
    $(".error", form).textContent = "";
    try {
      await submit(new FormData(form));
    } catch (error) {
      $(".error", form).textContent = error.message;
    }
    form.ariaBusy = button.ariaDisabled = null;
  });
}

export function showToast(text, seconds = 4) {
  Object.assign($("#toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), seconds * 1000);
}

export function showCount(badge, count) {
  if (badge) Object.assign(badge, { textContent: count, hidden: !count });
}
