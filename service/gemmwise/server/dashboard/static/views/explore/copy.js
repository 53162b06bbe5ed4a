import { useRef, useState } from "preact/hooks";
import { serverUrl, token } from "../../lib/api.js";
import { hasOwnTile } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { pick } from "../../lib/question.js";
import { Panel } from "../../lib/widgets.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function tritonConfig({ config }) {
  const {
    kernel,
    tile_m,
    tile_n,
    tile_k,
    swizzle = 8,
    split_k,
    swap_operands,
    stages,
    warps,
    knobs,
  } = config;
  if (config.raster) return `# ${kernel} is no Triton kernel; copy its JSON.`;
  if (!hasOwnTile(config))
    return `# ${kernel} has no triton.Config: it is a cuBLAS bmm over ${split_k} parts of K.`;
  const constants = {
    BLOCK_M: tile_m,
    BLOCK_N: tile_n,
    BLOCK_K: tile_k,
    GROUP_M: swizzle,
    ...(split_k && { SPLIT_K: split_k }),
    ...knobs,
  };
  const listed = Object.entries(constants).map(([name, value]) => `"${name}": ${value}`);
  const design = `# Estimated for a ${kernel} kernel${swap_operands ? " that computes D.T = B.T @ A.T" : ""}`;
  const isUnusual = [tile_m, tile_n, tile_k].some((size) => size & (size - 1));
  const warning = isUnusual ? "\n# Only Gemmwise's kernels run a tile that is no power of two" : "";
  return `${design}${warning}\ntriton.Config({${listed.join(", ")}}, num_stages=${stages}, num_warps=${warps})`;
}

function curl(estimate) {
  const body = JSON.stringify(pick(estimate, ["problem", "gpu", "backend", "config"]));
  const authorization = token.get() ? ' -H "Authorization: Bearer $GEMMWISE_TOKEN"' : "";
  return `curl ${quoted(`${serverUrl}/v1/estimate`)}${authorization} -H 'Content-Type: application/json' \\\n  -d ${quoted(body)}`;
}

const FORMS = { "triton.Config": tritonConfig, JSON: ({ config }) => JSON.stringify(config), curl };

export function Copy({ estimate }) {
  const [chosen, setForm] = useState();
  const form = chosen ?? (estimate.config.raster ? "JSON" : "triton.Config");
  const [said, say] = useState({});
  const shown = useRef();
  const text = FORMS[form](estimate);
  async function copy(name) {
    const copied = FORMS[name](estimate);
    setForm(name);
    try {
      await navigator.clipboard.writeText(copied);
      say({ about: copied, words: "Copied." });
    } catch {
      // Browsers offer the clipboard only on HTTPS and on localhost.
      getSelection().selectAllChildren(shown.current);
      say({ about: copied, words: "Selected; press Ctrl+C." });
    }
  }
  return html`<${Panel} title="Copy config A">
    <div class="buttons">
      ${Object.keys(FORMS).map((name) => html`<button aria-pressed=${name === form} onClick=${() => copy(name)}>${name}</button>`)}
      <span class="note" role="status">${said.about === text && said.words}</span>
    </div>
    <pre ref=${shown}>${text}</pre>
  <//>`;
}
