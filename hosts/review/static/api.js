// Requests to the server. Each sends the key from localStorage in addition to the cookie.

import { parseHtml, showToast } from "./dom.js";

async function sendRequest(path, query, options) {
  const parameters = Object.entries(query).filter(([, value]) => value);
  const headers = { "X-Sealrun-Key": localStorage.getItem("key") ?? "", ...options.headers };
  let response;
  try {
    response = await fetch(`/api/${path}?${new URLSearchParams(parameters)}`, { ...options, headers });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server does not respond. Is `sealrun serve` running?");
  }
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export const fetchJson = async (path, query, signal) => (await sendRequest(path, query, { signal })).json();
export async function fetchFragment(path, query, signal) {
  const response = await sendRequest(path, query, { signal });
  return parseHtml(await response.text());
}

export async function postJson(path, body, extraHeaders = {}) {
  const headers = { "Content-Type": "application/json", ...extraHeaders };
  const options = { method: "POST", body: JSON.stringify(body), headers };
  return (await sendRequest(path, {}, options)).json();
}

export async function signIn(token) {
  const { key } = await postJson("session", {}, { "X-Sealrun-Token": token.replace(/[^!-~]/g, "") });
  localStorage.setItem("key", key);
}

/** Call `callback` until it returns false. The interval grows for a slow server and in a hidden tab. */
export async function poll(seconds, signal, callback) {
  for (let elapsedMilliseconds = 0; ; ) {
    await sleep(Math.max(seconds * 1000, elapsedMilliseconds * 4, document.hidden ? 30_000 : 0));
    if (signal?.aborted) return;
    const start = performance.now();
    try {
      if ((await callback()) === false) return;
    } catch (error) {
      if (error.name !== "AbortError") showToast(`Not up to date: ${error.message}`, seconds + 2);
    }
    elapsedMilliseconds = Math.min(performance.now() - start, 5000);
  }
}

function sleep(milliseconds) {
  return new Promise((resolve) => {
    const finish = () => {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", finish);
      resolve();
    };
    const timer = setTimeout(finish, milliseconds);
    document.addEventListener("visibilitychange", finish);
  });
}
