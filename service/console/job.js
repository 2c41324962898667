// The page of one job.

import { call, get, pathOf } from "./api.js";
import { badge, empty, h, patch, problem, table } from "./dom.js";
import { chart, partitions } from "./drawings.js";
import { count, lag, moment, phase, rate, readsHistory, stateOf } from "./format.js";
import { tile } from "./lists.js";

const EVENT_COLUMNS = [
  ["Time", (event) => moment(event.time)],
  ["Event", (event) => badge(event.kind), "wide"],
  ["What happened", (event) => h("span", { class: `message ${event.kind}` }, event.message), "grow"],
];
const LOG_COLUMNS = [
  ["Time", (line) => moment(line.time)],
  ["Instance", (line) => line.instance, "wide"],
  ["Message", (line) => h("code", { class: `message ${line.level?.toLowerCase()}` }, line.message), "grow"],
];
const INSTANCE_COLUMNS = [
  ["Instance", (own) => own.id],
  ["Cluster", (own) => own.cluster, "wide"],
  ["Process", (own) => own.pod ?? own.pid ?? "–", "wide"],
  ["Readers", (own) => count(own.parallelism), "number wide"],
  ["Started", (own) => moment(own.started)],
  ["Outcome", (own) => h("span", { class: "message" }, own.outcome ?? own.waiting_for ?? "it runs"), "grow"],
];

const newestFirst = (columns, rows, none) => (rows.length ? table(columns, rows.toReversed()) : empty(none));

const TABS = {
  Events: async (path) => newestFirst(EVENT_COLUMNS, (await get(`${path}/events`)).events, "No events"),
  Errors: async (path) => {
    const { events } = await get(`${path}/events`);
    return newestFirst(EVENT_COLUMNS, events.filter((event) => event.kind === "error"), "No errors");
  },
  Logs: async (path) => newestFirst(LOG_COLUMNS, (await get(`${path}/logs`)).lines, "Nothing has been logged"),
  Instances: async (path) => newestFirst(INSTANCE_COLUMNS, (await get(`${path}/instances`)).instances, "It has never run"),
  Definition: async (_, job) => h("pre", { class: "text" }, job.text),
};

// The arrow keys move between them.
function tabList(choose) {
  const select = (chosen) => {
    for (const tab of tabs) Object.assign(tab, { ariaSelected: tab === chosen, tabIndex: tab === chosen ? 0 : -1 });
  };
  const tabs = Object.keys(TABS).map((name, place) => {
    const onclick = () => {
      select(tabs[place]);
      choose(name);
    };
    const onkeydown = ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      const next = step && tabs.at((place + step) % tabs.length);
      next?.focus();
      next?.click();
    };
    return h("button", { role: "tab", onclick, onkeydown }, name);
  });
  select(tabs[0]);
  return h("div", { role: "tablist", "aria-label": "Details" }, tabs);
}

function deletion(name, remove) {
  const checkpoint = h("input", { type: "checkbox" });
  const dialog = h("dialog", { class: "card", "aria-label": `Delete ${name}` },
    h("h2", {}, `Delete ${name}?`),
    h("p", {}, "It stops, and what it has written stays. A new job of this name goes on from its checkpoint."),
    h("label", { class: "choice" }, checkpoint, "Delete its checkpoint too"),
    h("div", { class: "actions" },
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"),
      h("button", { class: "danger", onclick: () => remove(checkpoint.checked).finally(() => dialog.close()) }, "Delete job")));
  return dialog;
}

export function jobPage(main, name) {
  document.title = `${name} · hybrid`;
  const path = pathOf(name);
  let [job, tab] = [null, "Events"];
  const card = () => h("section", { class: "card" });
  const [state, alerts, refusal, tiles] = [h("span"), h("div"), h("div"), h("div", { class: "tiles" })];
  const [rates, lags, tracks] = [card(), card(), card()];
  const panel = h("div", { role: "tabpanel", tabindex: 0 });
  const act = (request) => request.then(() => patch(refusal), (failure) => patch(refusal, problem(failure)));
  const isOn = () => job.desired === "running" && !["failed", "finished"].includes(job.state);
  const toggle = h("button", { onclick: () => job && act(call("POST", `${path}/${isOn() ? "stop" : "start"}`).then(refresh)) }, "Stop");
  const dialog = deletion(name, (withCheckpoint) =>
    act(call("DELETE", `${path}?delete_checkpoint=${withCheckpoint}`).then(() => (location.hash = "#/"))));
  const choose = (chosen) => {
    tab = chosen;
    act(drawPanel());
  };
  main.append(
    h("div", { class: "heading" },
      h("div", { class: "title" }, h("h1", {}, name), state),
      h("div", { class: "actions" },
        toggle,
        h("a", { class: "button", href: `#/jobs/${name}/edit` }, "Edit"),
        h("button", { onclick: () => dialog.showModal() }, "Delete"))),
    refusal, alerts, tiles, tracks, h("div", { class: "pair" }, rates, lags),
    h("section", { class: "card" }, tabList(choose), panel), dialog);

  async function drawPanel() {
    const asked = tab;
    const content = await TABS[asked](path, job);
    if (asked === tab) patch(panel, content);
  }

  async function refresh() {
    const [details, { points }] = await Promise.all([get(path), get(`${path}/history`)]);
    job = details;
    const { progress, instance } = job;
    patch(state, badge(stateOf(job)), instance && h("span", { class: "where" }, `in ${instance.cluster}`));
    patch(toggle, isOn() ? "Stop" : { failed: "Try again", finished: "Run again" }[job.state] ?? "Start");
    const message = ["failed", "restarting", "starting"].includes(job.state) ? job.error ?? instance?.waiting_for : null;
    patch(alerts, message ? problem({ message }) : null);
    patch(tiles,
      tile("Phase", phase(progress)),
      tile("Rate", rate(progress)),
      tile(readsHistory(progress) ? "History left" : "Lag", lag(progress)),
      tile("Read by this instance", count(progress?.records)),
      tile("Restarts", count(job.restarts)));
    patch(tracks, partitions(job.partitions, true));
    patch(rates, chart("Records a second", "rate", points));
    patch(lags, chart("Lag", "lag", points));
    await drawPanel();
  }
  return refresh;
}
