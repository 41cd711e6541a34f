// The Subscriptions tab, which asks for the agent's status while it is in view.

import * as api from "./api.js";
import { chart, peak, sparkline } from "./chart.js";
import { banner, byId, count, duration, empty, h, loading, number, patch, reason } from "./dom.js";
import { list } from "./grid.js";

// Milliseconds between one answer and the next request.
const INTERVAL = 2000;

/** @type {Record<api.Subscription["state"], string>} */
const TONES = { created: "", queued: "", loading: "busy", following: "good", down: "bad", suspended: "bad", replaced: "poor" };

const asking = new api.Latest();
let timer = 0;
/** @type {api.Status | undefined} */
let status;
let chosen = "";

/** @param {boolean} visible */
export function watch(visible) {
  asking.abort();
  clearTimeout(timer);
  if (visible) void poll();
}

async function poll() {
  const signal = asking.next();
  try {
    status = await api.status(signal);
    patch(byId("status-fault"), []);
    byId("status").classList.remove("stale");
  } catch (error) {
    if (signal.aborted) return;
    patch(byId("status-fault"), [h("div", { role: "alert" }, banner("error", `${reason(error)} Trying again…`))]);
    byId("status").classList.add("stale");
  }
  draw();
  timer = setTimeout(poll, INTERVAL);
}

/** @param {string} text @param {string} tone */
const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/** @param {string} title @param {string} detail @param {import("./dom.js").Child[]} content */
const card = (title, detail, ...content) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), h("span", { class: "detail" }, detail)), ...content);

function draw() {
  if (!status) return patch(byId("status"), []);
  const { subscriptions, queues, faulty_views: faulty } = status;
  const shown = subscriptions.find(({ name }) => name === chosen) ?? subscriptions.at(0);
  const none = empty("No subscriptions", "A subscription keeps a database table equal to a view. Add [subscriptions.NAME] to lakeview.toml.");
  const cards = shown ? [overview(subscriptions, shown), details(shown)] : [h("div", { class: "card" }, none)];
  if (queues.length) cards.push(queueCard(queues));
  if (faulty.length) {
    const faults = list("Faulty views", faulty, [
      ["View", ({ view }) => view, "code"],
      ["Fault", ({ fault }) => fault, "prose"],
    ]);
    cards.push(card("Faulty views", "", faults));
  }
  patch(byId("status"), cards);
}

/** @param {api.Subscription[]} subscriptions @param {api.Subscription} shown */
function overview(subscriptions, shown) {
  const following = subscriptions.filter(({ state }) => state === "following").length;
  const table = list("Subscriptions", subscriptions, [
    ["Name", ({ name }) => h("button", { class: "link", value: name, "aria-current": String(name === shown.name) }, name)],
    ["State", ({ state }) => badge(state, TONES[state])],
    ["View", ({ view }) => view, "code"],
    ["Table", ({ table }) => table, "code"],
    ["Files", ({ files }) => number(files), "numeric"],
    ["Pending", ({ pending }) => number(pending), "numeric"],
    ["Rejects", ({ rejects }) => (rejects ? h("strong", { class: "rejects" }, number(rejects)) : "0"), "numeric"],
    ["Lag", (each) => h("span", { class: "lag" }, duration(each.lag_seconds), sparkline(each.lag_history)), "numeric"],
  ]);
  return card("Subscriptions", `${following} of ${subscriptions.length} following`, table);
}

/** @param {api.Subscription} subscription */
function details(subscription) {
  const { name, view, table, problem, rejects, last_change: changed } = subscription;
  const { lag_history: history, rejected_files: rejected } = subscription;
  const facts = Object.entries({
    Lag: duration(subscription.lag_seconds),
    "Peak lag": duration(Math.max(peak(history), subscription.lag_seconds)),
    "Files loaded": number(subscription.loaded),
    "Files removed": number(subscription.removed),
    "Last change": changed?.replace(/\.\d+/, "") ?? (subscription.target_answers ? "None yet" : "Unknown"),
    Events: subscription.events ?? "None, only listings",
  }).map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value)));
  const rejectList = list("Rejects", rejected, [
    ["File", ({ file }) => file, "code path"],
    ["Line", ({ line }) => (line === null ? "" : number(line)), "numeric"],
    ["Column", ({ column }) => column, "code"],
    ["Reason", ({ reason }) => reason, "prose"],
  ]);
  const portion = rejected.length < rejects ? `${number(rejected.length)} of ` : "";
  return card(
    name,
    `${view} → ${table}`,
    h("div", {}, problem && banner("error", problem)),
    h("dl", { class: "facts" }, ...facts),
    h("h3", {}, "Lag over time"),
    h("div", { class: "plot" }, history.length > 1 ? chart(history) : empty("Too few samples so far")),
    h("h3", {}, "Rejects", h("span", { class: "detail" }, rejects ? portion + count(rejects, "file") : "None")),
    rejected.length > 0 && rejectList,
  );
}

/** @param {api.Queue[]} queues */
function queueCard(queues) {
  const table = list("Queues", queues, [
    ["Name", ({ name }) => name, "code"],
    ["State", ({ connected }) => (connected ? badge("connected", "good") : badge("disconnected", "bad"))],
    ["Received", ({ received }) => number(received), "numeric"],
    ["Unreadable", ({ unreadable }) => number(unreadable), "numeric"],
    ["About other paths", ({ elsewhere }) => number(elsewhere), "numeric"],
  ]);
  return card("Queues", "", table);
}

byId("status").append(loading());
byId("status").addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("tr")?.querySelector("button");
  if (!button) return;
  chosen = button.value;
  draw();
});
