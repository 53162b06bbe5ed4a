// Answers of `POST /v1/moe/tables`: the files, and the gain at each batch size.

import { Chart, xAxis, yAxis } from "../../lib/chart.js";
import { saveText } from "../../lib/files.js";
import { count, duration, durationRange, ratio } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { Action, Basis, Figures, Panel, Table } from "../../lib/widgets.js";

export const ENGINES = { vllm: "vLLM", sglang: "SGLang" };

export const entryText = (c) =>
  `${c.BLOCK_SIZE_M}x${c.BLOCK_SIZE_N}x${c.BLOCK_SIZE_K} g${c.GROUP_SIZE_M} w${c.num_warps} s${c.num_stages}` +
  (c.USE_TMA ? " TMA" : "");

function layerText({ experts, shared_experts, hidden, intermediate, top_k }) {
  const shared = shared_experts ? ", the shared one among them" : "";
  return `${experts} experts of ${hidden}x${intermediate}${shared}, top ${top_k}`;
}

function Files({ answers }) {
  // Of two layers whose tables share a name, the commoner one comes first, and has it.
  const files = Object.entries(Object.assign({}, ...answers.map((each) => each.files).reverse()));
  const save = (path, table) =>
    saveText(path.split("/").at(-1), `${JSON.stringify(table, null, 4)}\n`, "application/json");
  const columns = [
    [
      html`<span class="unseen">Download</span>`,
      ([path, table]) => html`<${Action} run=${() => save(path, table)}>Download<//>`,
    ],
    ["Path within the folder", ([path]) => path, "code rest"],
  ];
  const [{ variable, engine }] = answers;
  return html`<${Panel} title="Files">
    <${Table} label="Files" columns=${columns} rows=${files.sort()} />
    <p>
      Put them in a folder, at these paths. Before starting ${ENGINES[engine]}, set${" "}
      <code>${variable}</code> to that folder. <code>gemmwise moe</code> writes it for you.
    </p>
    <ul class="note">
      ${[...new Set(answers.flatMap((each) => each.notes))].map((note) => html`<li>${note}</li>`)}
    </ul>
  <//>`;
}

function Gains({ answer: { layer, batches, gain } }) {
  const title = layerText(layer);
  const draw = (colors) => ({
    tooltip: { trigger: "axis", valueFormatter: (percent) => `${percent.toFixed(1)}% faster` },
    xAxis: xAxis("tokens", { type: "category", data: batches.map(({ tokens }) => tokens) }),
    yAxis: yAxis("% faster than the default"),
    series: [
      { type: "bar", color: colors.accent, data: batches.map((each) => 100 * (each.gain - 1)) },
    ],
  });
  const columns = [
    ["Tokens", ({ tokens }) => count(tokens), "number"],
    ["Config", ({ chosen }) => entryText(chosen.config), "code"],
    ["Second GEMM", ({ chosen }) => (chosen.down_config ? entryText(chosen.down_config) : "same"), "code"],
    ["Time", ({ chosen }) => duration(chosen.runtime_s), "number strong"],
    ["90% range", ({ chosen }) => durationRange(chosen.runtime_range_s), "number"],
    ["Default", (batch) => duration(batch.default.runtime_s), "number"],
    ["Gain", (batch) => (batch.keeps_default ? "keeps it" : ratio(batch.gain)), "number"],
    ["Basis", ({ chosen }) => html`<${Basis} basis=${chosen.basis} />`, "rest"],
  ];
  const kept = batches.filter((batch) => batch.keeps_default).length;
  const figures = [
    ["Gain over the default", ratio(gain)],
    ["Sizes that keep the default", `${kept} of ${batches.length}`],
  ];
  return html`<${Panel} title=${title}>
    <${Figures} items=${figures} />
    <${Chart} label="The gain at each batch size" draw=${draw} inputs=${[batches]} height=${200} />
    <${Table} label="Batch sizes of ${title}" columns=${columns} rows=${batches} />
    <p class="note">
      Times are of both GEMMs. A config is its tile, then GROUP_SIZE_M, the warps and the stages.
    </p>
  <//>`;
}

export function Tables({ answers, warnings }) {
  const all = new Set([...warnings, ...answers.map((each) => each.warning).filter(Boolean)]);
  return html`${[...all].map((text) => html`<p class="hint warning" data-hint="moe">${text}</p>`)}
    <${Files} answers=${answers} />
    ${answers.map((answer) => html`<${Gains} answer=${answer} />`)}`;
}
