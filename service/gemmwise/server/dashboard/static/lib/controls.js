// Inputs. Each writes to the URL, from which the view is drawn.

import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { PRECISIONS } from "./format.js";
import { html } from "./html.js";
import { changeInputs, FURTHER_FIELDS, pick } from "./question.js";

const LAYOUTS = [
  ["TN", "TN (x @ w.T)"],
  ["TT", "TT (a @ b)"],
  ["NT", "NT (a.T @ b)"],
  ["NN", "NN (a.T @ b.T)"],
  ...["TN", "TT", "NT", "NN"].map((letters) => [
    `${letters}_COL_MAJOR`,
    `${letters}, column-major D`,
  ]),
];
const ACTIVATIONS = ["relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"];

/** `options` are values, or pairs of a value and its label. A URL may bring one more. */
export function Choice({
  label,
  name,
  value,
  options,
  onPick = (picked) => changeInputs({ [name]: picked }),
}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  if (!pairs.some(([known]) => known === value)) pairs.push([value, value]);
  return html`<label>
    ${label}
    <select aria-label=${label} value=${value} onChange=${(event) => onPick(event.target.value)}>
      ${pairs.map(([known, text]) => html`<option key=${known} value=${known}>${text}</option>`)}
    </select>
  </label>`;
}

/** Takes effect when typing pauses. Redrawing never disturbs what is being typed. */
export function Typed({
  label,
  name,
  value = "",
  pauseMs = 300,
  tag = "input",
  class: kind,
  ...attributes
}) {
  const field = useRef();
  const timer = useRef();
  useLayoutEffect(() => {
    if (!timer.current && field.current.value !== value) field.current.value = value;
  }, [value]);
  useEffect(() => () => clearTimeout(timer.current), []);
  function typed() {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      timer.current = undefined;
      changeInputs({ [name]: field.current.value });
    }, pauseMs);
  }
  return html`<label class=${kind}>
    ${label}
    <${tag}
      ref=${field}
      aria-label=${label}
      spellcheck=${false}
      autocomplete="off"
      onInput=${typed}
      ...${attributes}
    />
  </label>`;
}

export function BackendChoice({ catalog, value }) {
  return html`<${Choice}
    label="Backend"
    name="backend"
    value=${value}
    options=${catalog.backends.map((each) => each.name)}
  />`;
}

export function PrecisionChoice({ value }) {
  return html`<${Choice}
    label="Precision"
    name="precision"
    value=${value}
    options=${Object.values(PRECISIONS)}
  />`;
}

function EpilogueChoice({ question }) {
  const value =
    [question.bias === "true" && "bias", question.activation].filter(Boolean).join(" + ") || "none";
  function onPick(text) {
    const parts = text.split(" + ");
    changeInputs({
      bias: parts.includes("bias") || null,
      activation: parts.find((part) => ACTIVATIONS.includes(part)),
    });
  }
  const options = ["none", "bias", ...ACTIVATIONS.map((name) => `bias + ${name}`)];
  return html`<${Choice} label="Epilogue" value=${value} options=${options} onPick=${onPick} />`;
}

/** Fields that came with a link, and have no control of their own. */
function FurtherFields({ question }) {
  const names = Object.keys(pick(question, FURTHER_FIELDS)).filter(
    (name) => !["batch", "bias", "activation"].includes(name),
  );
  if (!names.length) return null;
  const drop = () => changeInputs(Object.fromEntries(names.map((name) => [name, null])));
  return html`<button type="button" onClick=${drop}>Drop ${names.join(", ")}</button>`;
}

export function Controls({ children }) {
  return html`<form class="controls" onSubmit=${(event) => event.preventDefault()}>
    ${children}
  </form>`;
}

export function QuestionControls({ catalog, question, pauseMs }) {
  return html`<${Controls}>
    <${Typed}
      label="Shape (M N K)"
      name="shape"
      class="wide"
      value=${question.shape}
      pauseMs=${pauseMs}
      placeholder="4096x4096x4096"
    />
    <${Choice}
      label="GPU"
      name="gpu"
      value=${question.gpu}
      options=${catalog.gpus.map((gpu) => gpu.name)}
    />
    <${PrecisionChoice} value=${question.precision} />
    <${Choice} label="Layout" name="layout" value=${question.layout} options=${LAYOUTS} />
    <${BackendChoice} catalog=${catalog} value=${question.backend} />
    <${EpilogueChoice} question=${question} />
    <${Typed}
      label="Batch"
      name="batch"
      class="short"
      value=${question.batch}
      pauseMs=${pauseMs}
      placeholder="1"
      inputmode="numeric"
    />
    <${FurtherFields} question=${question} />
  <//>`;
}
