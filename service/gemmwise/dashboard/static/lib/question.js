// The problem, GPU and backend that a view's URL asks about.

import { readShapes } from "./api.js";
import { layoutText, precisionText, shapeText } from "./format.js";
import { linkTo } from "./route.js";

export const DEFAULTS = {
  shape: "4096x4096x4096",
  gpu: "H100_SXM",
  precision: "bf16",
  layout: "TN",
  backend: "triton",
};
export const FURTHER_FIELDS = [
  "batch",
  "bias",
  "beta",
  "activation",
  "scaling",
  "fast_accum",
  "lda",
  "ldb",
  "ldd",
  "groups",
  "group_axis",
];

export const pick = (fields, names) =>
  Object.fromEntries(
    names.filter((name) => fields[name] !== undefined).map((name) => [name, fields[name]]),
  );

export const questionOf = (params) =>
  pick({ ...DEFAULTS, ...params }, [...Object.keys(DEFAULTS), ...FURTHER_FIELDS]);

/** The query for `GET /v1/configs`. The server reads the shape, as it does for the command line. */
export async function rankingQuery({ shape, ...others }, signal) {
  if (!shape.trim())
    throw new Error("Type a shape as M, N and K, such as 4096x4096x4096 or 16 14,336 4k.");
  const { entries } = await readShapes(shape, {}, signal);
  return { ...pick(entries[0].problem, ["m", "n", "k"]), ...others };
}

export function exploreLink(problem, { gpu, backend }) {
  return linkTo("explore", {
    shape: shapeText(problem),
    gpu,
    backend,
    precision: precisionText(problem.precision),
    layout: layoutText(problem.layout),
    ...pick({ ...problem, batch: problem.batch > 1 ? problem.batch : undefined }, FURTHER_FIELDS),
  });
}
