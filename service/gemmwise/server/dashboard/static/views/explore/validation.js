// Has a worker time the ranking, and shows the measurements as they arrive.

import { get, post, useQuery } from "../../lib/api.js";
import { configText, duration, optional, shapeText } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { subjectOf } from "../../lib/question.js";
import { change } from "../../lib/route.js";
import {
  Action,
  Badge,
  Failure,
  JobProgress,
  Panel,
  Reason,
  settled,
  Table,
  WorkerHint,
} from "../../lib/widgets.js";
import { COUNT } from "./ranking.js";

const POLL_MS = 500;

async function load(id, signal) {
  const job = await get(`v1/jobs/${encodeURIComponent(id)}`, {}, signal);
  const { timings } = settled(job)
    ? await get("v1/timings", { job: id, backend: job.backend }, signal)
    : { timings: [] };
  return { job, timings };
}

export function useValidation(id) {
  const query = useQuery(async (signal) => id && load(id, signal), [id], {
    everyMs: POLL_MS,
    isLive: (data) => data && !data.job.ended_at,
  });
  return String(query.data?.job?.id) === id ? query : { ...query, data: undefined };
}

/** Pinning the revision hides the timings that have come since it was fitted. */
function usePredictions(ranking, timings) {
  const candidates = timings.map(({ config }) => config).filter(Boolean);
  const question = { ...subjectOf(ranking), revision: ranking.revision, candidates };
  const { data } = useQuery((signal) => post("v1/rank", question, signal), [question]);
  return (config) => {
    const isSame = (entry) => configText(entry.config) === configText(config);
    const entry = config ? data?.configs.find(isSame) : data?.vendor;
    return entry?.basis === "measured" ? undefined : entry?.runtime_s;
  };
}

function Measurements({ ranking, timings }) {
  const predicted = usePredictions(ranking, timings);
  const columns = [
    [
      "Measured",
      ({ runtime_s }) => (runtime_s ? duration(runtime_s) : html`<${Badge} kind="failed" />`),
      "number strong",
    ],
    ["Predicted", ({ config }) => optional(predicted(config), duration), "number"],
    ["Config", ({ config }) => (config ? configText(config) : "cuBLAS"), "code"],
    [
      "Remark",
      ({ failure, disturbance }) =>
        failure
          ? html`<${Reason} text=${failure} />`
          : disturbance && `the GPU was ${disturbance}, so this is not used`,
      "prose",
    ],
  ];
  const seconds = (timing) => timing.runtime_s ?? Number.MAX_VALUE;
  const rows = timings.toSorted((one, other) => seconds(one) - seconds(other));
  return html`<${Table} label="Measurements" columns=${columns} rows=${rows} />`;
}

function Progress({ job, timings, ranking, refresh }) {
  const subject = JSON.stringify(subjectOf(ranking));
  const own = timings.filter((timing) => JSON.stringify(subjectOf(timing)) === subject);
  return html`
    <div class="buttons" role="status">
      Job ${job.id} on ${job.gpu}<${Badge} kind=${job.state} /><${JobProgress} job=${job} />
      ${!job.ended_at && html`<${Action} run=${() => post(`v1/jobs/${job.id}/cancel`, {}).then(refresh)}>Cancel<//>`}
    </div>
    ${job.reason && html`<p class="hint warning">${job.reason}</p>`}
    ${!job.ended_at && !job.workers && html`<${WorkerHint} lead="No worker for ${job.backend} on ${job.gpu} is running, so the job waits." />`}
    ${own.length > 0 && html`<${Measurements} ranking=${ranking} timings=${own} />`}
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
      count: COUNT,
    });
    change({ job: job.id });
  }
  return html`<${Panel} title="Measure it">
    <div class="buttons">
      <${Action}
        key=${JSON.stringify(subjectOf(ranking))}
        class="primary"
        run=${submit}
        disabled=${!configs.length}
        >Validate on a GPU<//
      >
      <span class="note"
        >A worker checks and times the best ${COUNT} on ${shapeText(problem)}.</span
      >
    </div>
    ${error && html`<${Failure} error=${error} retry=${retry} />`}
    ${data && html`<${Progress} ...${data} ranking=${ranking} refresh=${retry} />`}
  <//>`;
}
