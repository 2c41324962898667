// The page on which a job is written, tried and submitted.

import { call, get, pathOf } from "./api.js";
import { empty, field, h, patch, problem, table } from "./dom.js";
import { partitions } from "./drawings.js";
import { count } from "./format.js";

const TEMPLATES = {
  job: `[[source]]
type = "archive"
url = "lake/orders"

[[source]]
type = "kafka"
brokers = "\${BROKERS}"
topics = ["orders"]

[sink]
type = "files"
url = "out/orders"
`,
  sql: `CREATE TABLE orders (id BIGINT, cents BIGINT) WITH (
  'sources' = 'history, live',
  'history.type' = 'archive', 'history.url' = 'lake/orders',
  'live.type' = 'kafka', 'live.brokers' = '\${BROKERS}', 'live.topics' = 'orders'
);

CREATE TABLE large (id BIGINT, cents BIGINT)
WITH ('type' = 'files', 'url' = 'out/large');

INSERT INTO large SELECT id, cents FROM orders WHERE cents > 5000;
`,
};

const notes = (lines) => lines.length > 0 && h("ul", { class: "notes" }, lines.map((line) => h("li", {}, line)));

const checked = (report) => [
  h("p", { class: "good" }, "The check found nothing wrong.",
    report.records != null && ` History has ${count(report.records)} records left to give.`),
  report.plan && h("pre", { class: "text" }, report.plan),
  report.partitions.length > 0 && partitions(report.partitions, false),
  notes(report.notes),
];

function previewed({ rows, notes: lines }) {
  // A number keeps its own digits, which JavaScript's would round.
  const keepDigits = (_, value, context) => (typeof value === "number" && context ? JSON.rawJSON(context.source) : value);
  const flat = ({ row, ...rest }) => ({ ...rest, ...row });
  const records = rows.map((line) => flat(JSON.parse(line, keepDigits)));
  const isEmpty = (value) => value == null || value.length === 0;
  const names = [...new Set(records.flatMap(Object.keys))].filter((name) => !records.every((own) => isEmpty(own[name])));
  const cell = (value) => h("code", {}, typeof value === "string" ? value : JSON.stringify(value ?? null));
  return [rows.length ? table(names.map((name) => [name, (own) => cell(own[name])]), records) : empty("No rows"), notes(lines)];
}

// A text area with numbered lines, which can mark one of them.
function codeBox(content) {
  const numbers = h("div", { class: "numbers", "aria-hidden": "true" });
  const area = h("textarea", { "aria-label": "Text", spellcheck: "false", autocapitalize: "off", wrap: "off" });
  const number = (wrong) => {
    const lines = area.value.split("\n");
    patch(numbers, lines.map((_, place) => h("div", { class: place + 1 === wrong ? "wrong" : null }, place + 1)));
    area.rows = Math.max(18, lines.length + 1);
  };
  area.addEventListener("input", () => number());
  area.value = content;
  number();
  return { area, number, box: h("div", { class: "code" }, numbers, area) };
}

function settings(job, clusters) {
  const input = (value, rest) => h("input", { type: "number", min: 1, value, ...rest });
  const own = {
    clusters: h("input", { value: job?.clusters.join(", "), placeholder: clusters.join(", ") }),
    min: input(job?.autoscale?.min, { placeholder: 1 }),
    max: input(job?.autoscale?.max),
    cpu: input(job?.resources?.cpu, { min: 0.01, step: "any" }),
    memory: input(job?.resources?.memory_mb, { min: 16 }),
  };
  const number = (name) => (own[name].value ? Number(own[name].value) : undefined);
  const read = () => ({
    clusters: own.clusters.value.split(/[\s,]+/).filter(Boolean),
    autoscale: (number("min") || number("max")) && { ...job?.autoscale, min: number("min"), max: number("max") },
    resources: (number("cpu") || number("memory")) && { cpu: number("cpu"), memory_mb: number("memory") },
  });
  const box = h("details", {}, h("summary", {}, "Clusters, autoscaling and resources"),
    h("div", { class: "fields" },
      field("Clusters, in order", own.clusters),
      field("Autoscale from", own.min), field("Autoscale up to", own.max),
      field("Cores of a pod", own.cpu), field("Its memory, in MB", own.memory)));
  return { read, box };
}

export async function editorPage(main, known) {
  const [job, { clusters }] = await Promise.all([known && get(pathOf(known)), get("clusters")]);
  const title = job ? `Edit ${known}` : "New job";
  document.title = `${title} · hybrid`;
  const name = h("input", {
    value: known, readonly: Boolean(job), required: true, maxlength: 40, autocapitalize: "off", placeholder: "orders",
    pattern: "[a-z0-9]([a-z0-9\\-]*[a-z0-9])?", title: "Small letters, digits and hyphens",
  });
  const { area, number, box } = codeBox(job?.text ?? TEMPLATES.job);
  const onchange = () => {
    if (Object.values(TEMPLATES).includes(area.value)) area.value = TEMPLATES[kind.value];
    number();
  };
  const kind = h("select", { onchange }, h("option", { value: "job" }, "Job file"), h("option", { value: "sql" }, "SQL"));
  kind.value = job?.kind ?? "job";
  const [more, afresh] = [settings(job, clusters.map((own) => own.name)), h("input", { type: "checkbox" })];
  const result = h("section", { class: "card", "aria-live": "polite", "aria-label": "Result" },
    empty("Try it first", h("p", {}, "Check reads history and finds the handoff. Preview shows the first rows. Neither writes anything.")));

  let isBusy = false;
  async function attempt(doing, work) {
    if (isBusy) return;
    isBusy = true;
    number();
    patch(result, h("div", { class: "empty busy" }, doing));
    try {
      patch(result, await work());
    } catch (failure) {
      patch(result, problem(failure));
      number(Number(/\bline:? (\d+)/i.exec(failure.message)?.[1]));
    }
    isBusy = false;
    result.scrollIntoView({ block: "nearest" });
  }
  const text = () => ({ kind: kind.value, text: area.value });
  const check = () => attempt("Checking…", async () => {
    const goesOn = name.validity.valid && !afresh.checked;
    return checked(await call("POST", "check", { ...text(), name: goesOn ? name.value : null }));
  });
  const preview = () => attempt("Reading the first rows…", async () => previewed(await call("POST", "preview", text())));
  const onsubmit = (event) => {
    event.preventDefault();
    attempt("Checking and saving…", async () => {
      const guard = job ? { "if-match": `"${job.revision}"` } : { "if-none-match": "*" };
      await call("PUT", `${pathOf(name.value)}?afresh=${afresh.checked}`, { ...text(), ...more.read(), desired: job?.desired }, guard);
      location.hash = `#/jobs/${name.value}`;
    });
  };
  area.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && check());

  main.append(
    h("div", { class: "heading" }, h("h1", {}, title)),
    h("div", { class: "pair editor" },
      h("form", { class: "card", onsubmit },
        h("div", { class: "fields" }, field("Name", name), field("Kind", kind)),
        box, more.box,
        h("label", { class: "choice" }, afresh, "Start afresh: delete the checkpoint of this name, and read everything again"),
        h("div", { class: "actions" },
          h("button", { type: "button", onclick: check, title: "Ctrl+Enter" }, "Check"),
          h("button", { type: "button", onclick: preview }, "Preview"),
          h("button", { class: "primary" }, job ? "Save" : "Submit"))),
      result));
  (job ? area : name).focus();
}
