// Fetches the page again every few seconds, and shows how its counts have changed. Only numbers and fixed words are
// written here: all other text comes escaped from the server.
"use strict";

const PAUSE = location.pathname.startsWith("/balancers/") ? 2000 : 5000;
// The server waits up to four seconds for other machines.
const PATIENCE = 6000;
const isLive = !("static" in document.body.dataset);
let last = { at: performance.now(), counts: new Map() };
let fault = "";

// What a count is of, so that it finds itself in the next page.
function identity(element, name) {
  const scope = element.closest("[data-scope]");
  return scope ? identity(scope.parentElement, `${scope.dataset.scope} ${name}`) : name;
}

function compact(number) {
  const [size, unit] = [[1e9, "G"], [1e6, "M"], [1e3, "k"]].find(([size]) => number >= size) ?? [1, ""];
  return Number((number / size).toFixed(number / size < 10 ? 1 : 0)) + unit;
}

function readable(number) {
  return number < 1e6 ? number.toLocaleString("en") : compact(number);
}

function quantile(buckets, share) {
  let rest = share * buckets.reduce((sum, [, count]) => sum + count, 0);
  const [bound] = buckets.find(([, count]) => (rest -= count) <= 0);
  return bound === Infinity ? ">10\u00a0s" : `≤${bound}\u00a0ms`;
}

function showChanges(body) {
  const now = { at: performance.now(), counts: new Map(), machines: body.dataset.machines };
  // Undefined for a count that is new, that a restart has set back, or that sums other machines than before.
  const growth = (element, name, count = Number(element.dataset.count)) => {
    const key = identity(element, name);
    now.counts.set(key, count);
    return now.machines === last.machines && count >= last.counts.get(key) ? count - last.counts.get(key) : undefined;
  };
  for (const element of body.querySelectorAll("[data-rate]")) {
    const rate = (growth(element, element.dataset.rate) * 1000) / (now.at - last.at);
    const small = document.createElement("small");
    small.textContent = rate > 0 ? ` +${compact(rate)}/s` : "";
    element.replaceChildren(readable(Number(element.dataset.count)), small);
    element.classList.toggle("bad", element.dataset.rate === "errors" && rate > 0);
  }
  for (const element of body.querySelectorAll("[data-number]")) element.textContent = readable(Number(element.textContent));
  for (const split of body.querySelectorAll("[data-split]")) {
    const shares = [...split.querySelectorAll("[data-share]")].map((element) => [element, growth(element, "share")]);
    const all = shares.reduce((sum, [, count]) => sum + count, 0);
    for (const [element, count] of all > 0 ? shares : []) element.textContent = `, now ${Math.round((100 * count) / all)}%`;
  }
  for (const element of body.querySelectorAll("[data-buckets]")) {
    const buckets = element.dataset.buckets.split(" ").map((bucket) => bucket.split(":").map(Number));
    const recent = buckets.map(([bound, count]) => [bound, growth(element, bound, count) ?? count]);
    if (recent.some(([, count]) => count > 0)) element.textContent = [0.5, 0.99].map((share) => quantile(recent, share)).join(", ");
  }
  last = now;
}

// Makes `old` look like `fresh`. Whatever is unchanged stays in place, and so keeps its selection or its focus.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const keyOf = (node) => `${node.nodeName} ${node.dataset?.scope ?? ""}`;
  const spare = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) patch(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function showAge() {
  const age = document.getElementById("age");
  const seconds = Math.round((performance.now() - last.at) / 1000);
  const isStale = isLive && (fault !== "" || seconds * 1000 > PAUSE + 2000);
  const words = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  age.className = isStale ? "pill bad" : "dim";
  age.textContent = isStale ? `${fault || "no answer"}; this page is ${words} old` : `updated ${words} ago`;
}

async function refresh() {
  if (!document.hidden) {
    const url = location.origin + location.pathname + location.search;
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE) }).catch(() => undefined);
    const text = (await response?.text().catch(() => "")) ?? "";
    const { body } = new DOMParser().parseFromString(text, "text/html");
    const isPage = "machines" in body.dataset;
    fault = isPage ? "" : response?.status === 401 ? "the token is refused" : "no answer";
    if (isPage) {
      const focused = document.activeElement;
      showChanges(body);
      patch(document.body, body);
      // A row that has moved has lost the focus.
      if (document.activeElement !== focused) focused.focus({ preventScroll: true });
    }
    showAge();
  }
  setTimeout(refresh, document.hidden ? 500 : PAUSE);
}

showChanges(document.body);
showAge();
setInterval(showAge, 1000);
if (isLive) setTimeout(refresh, 1000);
