// The pages of all jobs and of the clusters.

import { get } from "./api.js";
import { badge, empty, h, patch, table } from "./dom.js";
import { count, lag, moment, phase, rate, short, stateOf } from "./format.js";

const MOST_ROWS = 200;
const TROUBLED = ["failed", "restarting"];

export const tile = (label, value, kind) =>
  h("div", { class: `card tile ${kind ?? ""}` }, h("span", {}, label), h("strong", {}, value));

const nameCell = (job) => [
  h("a", { href: `#/jobs/${job.name}`, class: "name" }, job.name),
  job.kind === "sql" ? h("span", { class: "tag" }, "SQL") : null,
  TROUBLED.includes(job.state) && job.error ? h("small", { class: "reason" }, job.error) : null,
];

const JOB_COLUMNS = [
  ["Job", nameCell, "grow"],
  ["State", (job) => badge(stateOf(job))],
  ["Phase", (job) => phase(job.progress), "wide"],
  ["Rate", (job) => rate(job.progress), "number"],
  ["Lag", (job) => lag(job.progress), "number"],
  ["Restarts", (job) => count(job.restarts), "number wide"],
  ["Cluster", (job) => job.instance?.cluster ?? "–", "wide"],
];

export function jobsPage(main) {
  document.title = "Jobs · hybrid";
  let jobs = [];
  const [tiles, list] = [h("div", { class: "tiles" }), h("section", { class: "card" })];
  const filter = h("input", { type: "search", placeholder: "Filter by name or state", "aria-label": "Filter", oninput: draw });
  const add = h("a", { class: "button primary", href: "#/new" }, "New job");
  main.append(h("div", { class: "heading" }, h("h1", {}, "Jobs"), h("div", { class: "actions" }, filter, add)), tiles, list);

  function draw() {
    const sum = (of) => jobs.reduce((total, job) => total + (of(job) || 0), 0);
    const troubled = sum((job) => TROUBLED.includes(job.state));
    patch(tiles,
      tile("Running", `${sum((job) => job.state === "running")} of ${jobs.length}`),
      tile("In trouble", troubled, troubled ? "bad" : null),
      tile("Records a second", short(sum((job) => job.progress?.rate))),
      tile("Lag", short(sum((job) => job.progress?.lag))));
    const word = filter.value.trim().toLowerCase();
    const found = jobs.filter((job) => job.name.includes(word) || job.state === word);
    if (!jobs.length) return patch(list, empty("No jobs yet", h("p", {}, "Submit a job file or a query, and it keeps running.")));
    if (!found.length) return patch(list, empty("No job fits the filter"));
    const more = found.length > MOST_ROWS && h("p", { class: "note" }, `The filter finds the other ${found.length - MOST_ROWS}.`);
    patch(list, table(JOB_COLUMNS, found.slice(0, MOST_ROWS), (job) => job.name), more);
  }

  return async () => {
    ({ jobs } = await get("jobs"));
    draw();
  };
}

const CLUSTER_COLUMNS = [
  ["Cluster", (own) => [h("strong", {}, own.name), own.error ? h("small", { class: "reason" }, own.error) : null], "grow"],
  ["State", (own) => badge(own.error || !own.answered_at ? "silent" : "answers")],
  ["Kind", (own) => own.kind, "wide"],
  ["Instances", (own) => count(own.instances), "number"],
  ["Last answer", (own) => moment(own.answered_at), "number wide"],
];

export function clustersPage(main) {
  document.title = "Clusters · hybrid";
  const list = h("section", { class: "card" });
  main.append(h("div", { class: "heading" }, h("h1", {}, "Clusters")), list);
  return async () => patch(list, table(CLUSTER_COLUMNS, (await get("clusters")).clusters));
}
