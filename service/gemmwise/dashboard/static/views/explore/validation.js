// Has a worker time the ranking, and shows the measurements as they arrive.

import { get, post, useQuery } from "../../lib/api.js";
import { configText, duration, shapeText } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { change } from "../../lib/route.js";
import {
  Action,
  Badge,
  Failure,
  JobProgress,
  Panel,
  settled,
  Table,
  WorkerHint,
} from "../../lib/widgets.js";

const POLL_MS = 500;

async function load(id, signal) {
  const job = await get(`v1/jobs/${encodeURIComponent(id)}`, {}, signal);
  const { timings } = settled(job)
    ? await get("v1/timings", { job: id, backend: job.backend }, signal)
    : { timings: [] };
  return { job, timings };
}

export function useValidation(id) {
  return useQuery(async (signal) => id && load(id, signal), [id], {
    everyMs: POLL_MS,
    isLive: (data) => data && !data.job.ended_at,
  });
}

const COLUMNS = [
  [
    "Measured",
    ({ runtime_s }) => (runtime_s ? duration(runtime_s) : html`<${Badge} kind="failed" />`),
    "number strong",
  ],
  ["Config", ({ config }) => (config ? configText(config) : "cuBLAS"), "code"],
  [
    "Remark",
    ({ failure, disturbance }) =>
      failure ?? (disturbance && `the GPU was ${disturbance}, so this is not used`),
    "prose",
  ],
];

function Progress({ job, timings, problem, refresh }) {
  const own = timings.filter(
    (timing) => JSON.stringify(timing.problem) === JSON.stringify(problem),
  );
  own.sort(
    (one, other) => (one.runtime_s ?? Number.MAX_VALUE) - (other.runtime_s ?? Number.MAX_VALUE),
  );
  return html`
    <div class="buttons" role="status">
      Job ${job.id} on ${job.gpu}<${Badge} kind=${job.state} /><${JobProgress} job=${job} />
      ${!job.ended_at && html`<${Action} run=${() => post(`v1/jobs/${job.id}/cancel`, {}).then(refresh)}>Cancel<//>`}
    </div>
    ${job.reason && html`<p class="hint warning">${job.reason}</p>`}
    ${!job.ended_at && !job.workers && html`<${WorkerHint} lead="No worker for ${job.backend} on ${job.gpu} is running, so the job waits." />`}
    ${own.length > 0 && html`<${Table} label="Measurements" columns=${COLUMNS} rows=${own} />`}
  `;
}

export function Validation({ ranking, validation }) {
  const { problem, gpu, backend, configs } = ranking;
  const { data, error, retry } = validation;
  async function submit() {
    const job = await post("v1/jobs", {
      kind: "validate",
      gpu,
      backend,
      problems: [problem],
      count: configs.length,
    });
    change({ job: job.id });
  }
  return html`<${Panel} title="Measure it">
    <div class="buttons">
      <${Action} class="primary" run=${submit} disabled=${!configs.length}>Validate on a GPU<//>
      <span class="note">A worker checks and times these configs on ${shapeText(problem)}.</span>
    </div>
    ${error && html`<${Failure} error=${error} retry=${retry} />`}
    ${data && html`<${Progress} ...${data} problem=${problem} refresh=${retry} />`}
  <//>`;
}
