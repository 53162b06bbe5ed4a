import { Chart, xAxis, yAxis } from "../../lib/chart.js";
import { brief, ratio } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { describe, linkOf, Refusal } from "./curves.js";

export const SHADES = {
  tflops: { label: "TFLOP/s", valueOf: (point) => point.tflops, format: brief },
  vendor: {
    label: "speed against cuBLAS",
    valueOf: (point) => point.vendor_runtime_s / point.runtime_s,
    format: ratio,
  },
};

export function HeatMap({ sweep, axes, shade }) {
  const [[across, columns], [up, rows]] = Object.entries(axes);
  const { label, valueOf, format } = shade;
  const points = sweep.points.filter(valueOf);
  if (!points.length)
    return html`<p class="empty">None of these sizes has a figure for ${label}.</p>`;
  const values = points.map(valueOf);
  // The few tiny shapes would otherwise use up the colours, and hide the cliffs among the rest.
  const sorted = values.toSorted((one, other) => one - other);
  const [least, most] = [sorted[Math.floor(sorted.length / 20)], sorted.at(-1)];
  const draw = (colors) => ({
    grid: { top: 40, left: 64 },
    tooltip: { formatter: ({ dataIndex }) => describe(sweep, points[dataIndex]) },
    xAxis: xAxis(across.toUpperCase(), { type: "category", data: columns }),
    yAxis: yAxis(up.toUpperCase(), { type: "category", data: rows, nameGap: 48 }),
    visualMap: {
      min: least,
      max: most,
      orient: "horizontal",
      top: 0,
      right: 8,
      itemWidth: 10,
      itemHeight: 110,
      text: [`${format(most)} ${label}`, `≤ ${format(least)}`],
      formatter: format,
      textStyle: { color: colors.muted, fontSize: 11 },
      inRange: { color: colors.heat },
    },
    series: {
      type: "heatmap",
      progressive: 0,
      data: points.map((point, index) => [
        columns.indexOf(point[across]),
        rows.indexOf(point[up]),
        values[index],
      ]),
    },
  });
  const onPick = ({ dataIndex }) => location.assign(linkOf(sweep, points[dataIndex]));
  return html`<${Refusal} sweep=${sweep} /><${Chart}
      label="${label} from ${format(sorted[0])} to ${format(most)}"
      draw=${draw}
      inputs=${[sweep, shade]}
      height=${380}
      onPick=${onPick}
    />`;
}
