// Explore: one GEMM's ranking, and why a config takes the time that it does.

import { post, useQuery } from "../../lib/api.js";
import { QuestionControls } from "../../lib/controls.js";
import { configFrom, configText } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { PaddingHint } from "../../lib/paddings.js";
import { pick, questionOf, readRanking, subjectOf } from "../../lib/question.js";
import { Loaded } from "../../lib/widgets.js";
import { Breakdown, Roofline, Waves } from "./charts.js";
import { Copy } from "./copy.js";
import { Limits, Metrics } from "./metrics.js";
import { COUNT, markedOf, Ranking } from "./ranking.js";
import { useValidation, Validation } from "./validation.js";

const TYPING_PAUSE_MS = 20;

/** The best configs, and after them any that are chosen or were timed but are not among those. */
async function rankWith(question, texts, signal) {
  const ranking = await readRanking(question, COUNT, signal);
  const listed = new Set(ranking.configs.map(({ config }) => configText(config)));
  const others = [...new Set(texts)].filter((text) => !listed.has(text));
  if (!others.length) return ranking;
  const more = await post(
    "v1/rank",
    { ...subjectOf(ranking), candidates: others.map(configFrom) },
    signal,
  );
  return {
    ...ranking,
    configs: [...ranking.configs, ...more.configs],
    rejected: more.rejected.map(({ index, reason }) => ({ text: others[index], reason })),
  };
}

async function load(question, chosen, timed, signal) {
  const ranking = await rankWith(question, [...Object.values(chosen), ...timed], signal);
  const estimates = await Promise.all(
    markedOf(ranking, chosen).map(({ config }) =>
      post("v1/estimate", { ...subjectOf(ranking), config }, signal),
    ),
  );
  return { ranking, estimates };
}

/** Apart from the ranking, which must not wait for it. */
function Paddings({ ranking }) {
  const subject = subjectOf(ranking);
  const { data, error, loading } = useQuery(
    (signal) => post("v1/paddings", subject, signal),
    [subject],
  );
  return data && !loading && !error && html`<${PaddingHint} answer=${data} />`;
}

function Answer({ ranking, chosen, estimates, validation }) {
  return html`
    <div class="columns lead">
      <div class="stack">
        <${Ranking} ranking=${ranking} chosen=${chosen}><${Paddings} ranking=${ranking} /><//>
        ${estimates.length > 0 && html`<${Limits} estimates=${estimates} />`}
      </div>
      ${estimates.length > 0 && html`<${Metrics} estimates=${estimates} />`}
    </div>
    ${
      estimates.length > 0 &&
      html`
        <div class="columns thirds">
          <${Breakdown} estimates=${estimates} />
          <${Roofline} estimates=${estimates} />
          <${Waves} estimates=${estimates} />
        </div>
      `
    }
    <div class="columns">
      <${Validation} ranking=${ranking} validation=${validation} />
      ${estimates.length > 0 && html`<${Copy} estimate=${estimates[0]} />`}
    </div>
  `;
}

export function Explore({ catalog, params }) {
  const question = questionOf(params);
  const chosen = pick(params, ["config", "versus"]);
  const validation = useValidation(params.job);
  const { job, timings = [] } = validation.data ?? {};
  const ran = timings.filter(({ config, runtime_s }) => config && runtime_s).slice(0, COUNT);
  const timed = ran.map(({ config }) => configText(config));
  const answer = useQuery(
    (signal) => load(question, chosen, timed, signal),
    [question, chosen, timed, job?.failed || 0],
  );
  return html`
    <${QuestionControls} catalog=${catalog} question=${question} pauseMs=${TYPING_PAUSE_MS} />
    <${Loaded} query=${answer}
      >${(data) => html`<${Answer} ...${data} chosen=${chosen} validation=${validation} />`}<//
    >
  `;
}
