// Keeping the page current, and saying so when it is not.
import { el, fill } from "./dom.js";

const GIVE_UP_SECONDS = 40;
const feeds = [];

export async function get(route, query = {}) {
  const url = new URL(route, location.origin + location.pathname);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const reply = await fetch(url, { signal: AbortSignal.timeout(GIVE_UP_SECONDS * 1000) });
  if (reply.status === 401) throw new Error("the token is no longer accepted, so reload the page");
  // The API server's proxy puts its errors in `message`, or sends plain text.
  const body = await reply.json().catch(() => null);
  if (reply.ok && body) return body;
  throw new Error(body?.error ?? body?.message ?? `the server answered ${reply.status}`);
}

export const pathOf = (label) => label.split("/").map(encodeURIComponent).join("/");

// Calls `refresh` every so often, and returns a function that calls it now. `refresh` returns its
// warnings. If it fails or takes longer than `patience`, the last drawing stays, marked as stale.
export function poll(refresh, { seconds, patience = 5 }) {
  const feed = { warnings: [], problem: null, updated: null };
  let timer, isRunning, isWantedAgain;
  feeds.push(feed);

  function fail(problem) {
    feed.problem = problem;
    drawWarnings();
  }

  async function run() {
    isWantedAgain = isRunning;
    if (isRunning) return;
    clearTimeout(timer);
    isRunning = true;
    const watchdog = setTimeout(() => fail("the server does not answer"), patience * 1000);
    try {
      Object.assign(feed, { warnings: await refresh(), problem: null, updated: new Date() });
      drawWarnings();
    } catch (error) {
      fail(error.name === "TimeoutError" ? "the server does not answer" : error.message);
    }
    clearTimeout(watchdog);
    isRunning = false;
    timer = setTimeout(() => document.hidden || run(), isWantedAgain ? 0 : seconds * 1000);
  }

  document.addEventListener("visibilitychange", () => document.hidden || run());
  queueMicrotask(run);
  return run;
}

function drawWarnings() {
  const failing = feeds.find((feed) => feed.problem);
  const since = failing?.updated ? `This data is stale. Not up to date since ${failing.updated.toLocaleTimeString()}` : "No data";
  document.body.classList.toggle("stale", Boolean(failing?.updated));
  fill("staleness", failing && el("p", {}, `${since}: ${failing.problem}.`));
  fill("notes", [...new Set(feeds.flatMap((feed) => feed.warnings))].map((text) => el("p", {}, text)));
}
