// Fleet: workers, jobs and what has gone wrong, kept up to date.

import { get, post, useQuery } from "../lib/api.js";
import { BackendChoice, Controls } from "../lib/controls.js";
import { configText, count, NONE, problemText } from "../lib/format.js";
import { html } from "../lib/html.js";
import { DEFAULTS, exploreLink } from "../lib/question.js";
import {
  Action,
  Badge,
  Figures,
  JobProgress,
  Loaded,
  Moment,
  Panel,
  Reason,
  Table,
  WorkerHint,
} from "../lib/widgets.js";

const POLL_MS = 1500;
const LISTED = 50;
const LISTED_WORKERS = 500;

async function load(backend, signal) {
  const [fleet, jobs, failures] = await Promise.all([
    get("v1/fleet", {}, signal),
    get("v1/jobs", { limit: LISTED }, signal),
    get("v1/timings", { backend, failed: true, order: "newest", limit: LISTED }, signal),
  ]);
  return { ...fleet, jobs, failures };
}

const part = (shown, total) => (shown < total ? `${count(shown)} of ${count(total)}` : "");
const toolchain = ({ environment }) =>
  ["triton", "torch", "driver"]
    .filter((name) => environment[name])
    .map((name) => `${name} ${environment[name]}`)
    .join(", ");

const WORKER_COLUMNS = [
  ["Worker", ({ name }) => name],
  [
    "State",
    ({ state, disturbance }) =>
      html`<${Badge} kind=${state} />
        ${disturbance && html`<${Badge} kind=${disturbance}>GPU ${disturbance}<//>`}`,
  ],
  ["GPU", ({ gpu }) => gpu],
  ["Backend", ({ backend }) => backend],
  ["Timings", ({ timings }) => count(timings), "number"],
  ["Lost leases", ({ lost_leases }) => count(lost_leases), "number"],
  ["Crashes", ({ crashes }) => count(crashes), "number"],
  ["Seen", ({ seen_at }) => html`<${Moment} at=${seen_at} />`, "number"],
  ["Toolchain", toolchain],
];

const FAILURE_COLUMNS = [
  ["When", ({ committed_at }) => html`<${Moment} at=${committed_at} />`, "number"],
  [
    "Reason",
    ({ failure, retracted }) =>
      html`<${Reason} text=${failure} /> ${retracted && html`<${Badge} kind="retracted" />`}`,
    "prose",
  ],
  [
    "Problem",
    (timing) =>
      html`<a href=${exploreLink(timing.problem, timing)}>${problemText(timing.problem)}</a>`,
    "code",
  ],
  ["Config", ({ config }) => (config ? configText(config) : "cuBLAS"), "code"],
  ["GPU", ({ gpu }) => gpu],
  ["From", ({ worker, source }) => worker ?? source],
];

const INCIDENT_COLUMNS = [
  ["When", ({ happened_at }) => html`<${Moment} at=${happened_at} />`, "number"],
  ["What", ({ kind }) => html`<${Badge} kind=${kind} />`],
  ["Reason", ({ reason }) => html`<${Reason} text=${reason} />`, "prose"],
  ["Worker", ({ worker }) => worker],
  ["GPU", ({ gpu }) => gpu],
];

function Queues({ queues, live }) {
  const able = (queue) =>
    live.filter(({ gpu, backend }) => gpu === queue.gpu && backend === queue.backend).length;
  const columns = [
    ["GPU", ({ gpu }) => gpu],
    ["Backend", ({ backend }) => backend],
    ["Queued", ({ queued }) => count(queued), "number"],
    ["Leased", ({ leased }) => count(leased), "number"],
    ["Workers", (queue) => able(queue) || html`<${Badge} kind="gone">none<//>`, "number"],
  ];
  return html`<${Panel} title="Queue" aside="In entries: one config on one problem">
    <${Table} label="Queue" columns=${columns} rows=${queues} empty="Nothing is waiting." />
  <//>`;
}

function Jobs({ page, refresh }) {
  const columns = [
    ["Job", ({ id }) => id, "number"],
    ["State", ({ state }) => html`<${Badge} kind=${state} />`],
    ["Entries", (job) => html`<${JobProgress} job=${job} />`],
    ["Kind", ({ kind }) => kind],
    ["GPU", ({ gpu }) => gpu],
    ["Backend", ({ backend }) => backend],
    ["Failed", ({ failed }) => count(failed), "number"],
    ["Skipped", ({ skipped }) => count(skipped), "number"],
    ["Queued", ({ created_at }) => html`<${Moment} at=${created_at} />`, "number"],
    ["By", ({ source }) => source],
    ["Reason", ({ reason }) => (reason ? html`<${Reason} text=${reason} />` : NONE), "prose"],
    [
      html`<span class="unseen">Cancel</span>`,
      ({ id, ended_at }) =>
        !ended_at &&
        html`<${Action}
          aria-label="Cancel job ${id}"
          run=${() => post(`v1/jobs/${id}/cancel`, {}).then(refresh)}
          >Cancel<//
        >`,
    ],
  ];
  const empty = html`No jobs yet. Validate a shape in <a href="#/explore">Explore</a>, or run
    <code>gemmwise discover --gpu h100</code>`;
  return html`<${Panel} title="Jobs" aside=${part(page.jobs.length, page.total)}>
    <${Table}
      label="Jobs"
      class="tall"
      columns=${columns}
      rows=${page.jobs}
      rowProps=${({ id }) => ({ key: id })}
      empty=${empty}
    />
  <//>`;
}

function Status({ workers, queues, incidents, jobs, failures, backendChoice, refresh }) {
  const live = workers.filter(({ state }) => state !== "gone");
  const listed = [...live, ...workers.filter(({ state }) => state === "gone")].slice(
    0,
    LISTED_WORKERS,
  );
  const sum = (name) => count(queues.reduce((total, queue) => total + queue[name], 0));
  const working = live.filter(({ state }) => state === "working").length;
  const items = [
    ["Workers alive", count(live.length)],
    ["Working", count(working)],
    ["Entries queued", sum("queued")],
    ["Entries leased", sum("leased")],
    ["Failed configs", count(failures.total)],
  ];
  return html`
    <${Figures} items=${items} />
    <div class="columns lead">
      <${Panel} title="Workers" aside=${part(listed.length, workers.length)}>
        ${!live.length && html`<${WorkerHint} lead="No worker is running." />`}
        ${listed.length > 0 && html`<${Table} label="Workers" class="tall" columns=${WORKER_COLUMNS} rows=${listed} />`}
      <//>
      <${Queues} queues=${queues} live=${live} />
    </div>
    <${Jobs} page=${jobs} refresh=${refresh} />
    <${Panel} title="Failed configs" aside=${part(failures.timings.length, failures.total)}>
      ${backendChoice}
      <${Table}
        label="Failures"
        class="tall"
        columns=${FAILURE_COLUMNS}
        rows=${failures.timings}
        empty="No config of this backend has failed."
      />
    <//>
    <${Panel} title="Incidents" aside="Trouble for which no config is blamed">
      <${Table}
        label="Incidents"
        class="tall"
        columns=${INCIDENT_COLUMNS}
        rows=${incidents}
        empty="No lease has been lost, and no worker has reported trouble."
      />
    <//>
  `;
}

export function Fleet({ catalog, params }) {
  const isKnown = catalog.backends.some(({ name }) => name === params.backend);
  const backend = isKnown ? params.backend : DEFAULTS.backend;
  const backendChoice = html`<${Controls}
    ><${BackendChoice} catalog=${catalog} value=${backend}
  /><//>`;
  const status = useQuery((signal) => load(backend, signal), [backend], { everyMs: POLL_MS });
  return html`<${Loaded} query=${status}
    >${(data) => html`<${Status} ...${data} backendChoice=${backendChoice} refresh=${status.retry} />`}<//
  >`;
}
