// Explore: one GEMM's ranking, and why a config takes the time that it does.

import { get, post, useQuery } from "../../lib/api.js";
import { QuestionControls } from "../../lib/controls.js";
import { configText } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { PaddingHint } from "../../lib/paddings.js";
import { pick, questionOf, rankingQuery } from "../../lib/question.js";
import { Loaded, settled } from "../../lib/widgets.js";
import { Breakdown, Roofline, Waves } from "./charts.js";
import { Copy } from "./copy.js";
import { Limits, Metrics } from "./metrics.js";
import { Ranking } from "./ranking.js";
import { useValidation, Validation } from "./validation.js";

const COUNT = 10;
const TYPING_PAUSE_MS = 50;

async function load(question, chosen, signal) {
  const ranking = await get(
    "v1/configs",
    { ...(await rankingQuery(question, signal)), count: COUNT },
    signal,
  );
  const named = (text) => ranking.configs.find((entry) => configText(entry.config) === text);
  const selected = new Set(
    [named(chosen.config) ?? ranking.configs[0], named(chosen.versus)].filter(Boolean),
  );
  const subject = pick(ranking, ["problem", "gpu", "backend"]);
  const estimates = await Promise.all(
    [...selected].map(({ config }) => post("v1/estimate", { ...subject, config }, signal)),
  );
  return { ranking, estimates };
}

/** Apart from the ranking, which must not wait for it. */
function Paddings({ ranking }) {
  const subject = pick(ranking, ["problem", "gpu", "backend"]);
  const { data, error, loading } = useQuery(
    (signal) => post("v1/paddings", subject, signal),
    [subject],
  );
  return data && !loading && !error && html`<${PaddingHint} answer=${data} />`;
}

function Answer({ ranking, estimates, validation }) {
  return html`
    <div class="columns lead">
      <div class="stack">
        <${Ranking} ranking=${ranking} estimates=${estimates}><${Paddings} ranking=${ranking} /><//>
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
  const arrived = validation.data ? settled(validation.data.job) : 0;
  const answer = useQuery((signal) => load(question, chosen, signal), [question, chosen, arrived]);
  return html`
    <${QuestionControls}
      catalog=${catalog}
      question=${question}
      pauseMs=${TYPING_PAUSE_MS}
      reset=${{ config: null, versus: null, job: null }}
    />
    <${Loaded} query=${answer}
      >${(data) => html`<${Answer} ...${data} validation=${validation} />`}<//
    >
  `;
}
