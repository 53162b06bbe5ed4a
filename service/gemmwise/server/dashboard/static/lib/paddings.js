import { duration, ratio, shapeText } from "./format.js";
import { html } from "./html.js";
import { exploreLink } from "./question.js";

/** From `POST /v1/paddings`. Nothing, if no larger shape would be faster. */
export function PaddingHint({ answer }) {
  if (!answer.paddings.length) return null;
  return html`<p class="hint" data-hint="padding">
    Padding ${shapeText(answer.problem)} would be faster, if your tensors can be stored that way:
    ${answer.paddings.map(
      ({ problem, runtime_s, speedup }, index) =>
        html`${index ? "; " : " "}<a href=${exploreLink(problem, answer)}>${shapeText(problem)}</a>
          takes ${duration(runtime_s)} (${ratio(speedup)} as fast)`,
    )}.
  </p>`;
}
