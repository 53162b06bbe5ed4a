import { Chart, xAxis, yAxis } from "../../lib/chart.js";
import { Choice, Controls } from "../../lib/controls.js";
import { brief, count, duration, percent, problemText } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { exploreLink } from "../../lib/question.js";
import { Panel } from "../../lib/widgets.js";

const HEIGHT = 320;

const opening =
  (accuracy) =>
  ({ data }) =>
    data.problem && location.assign(exploreLink(data.problem, accuracy));
const timeAxis = (min, max) => ({
  type: "log",
  min,
  max,
  axisLabel: { formatter: (seconds) => duration(seconds, brief) },
});

export function Predictions({ accuracy }) {
  const points = accuracy.held_out.flatMap(({ problem, points: own }) =>
    own.map(({ measured_s, predicted_s }, place) => ({
      problem,
      place,
      value: [measured_s, predicted_s],
    })),
  );
  const logs = points.flatMap(({ value }) => value.map(Math.log10));
  const ends = [10 ** Math.floor(Math.min(...logs)), 10 ** Math.ceil(Math.max(...logs))];
  const draw = (colors) => ({
    legend: {},
    grid: { left: 68, right: 24 },
    tooltip: {
      formatter: ({
        data: {
          problem,
          value: [measured, predicted],
        },
      }) =>
        `${problemText(problem)}\nmeasured ${duration(measured)}\npredicted ${duration(predicted)}, off by ${percent(predicted / measured - 1)}`,
    },
    xAxis: xAxis("measured", timeAxis(...ends)),
    yAxis: yAxis("predicted", { ...timeAxis(...ends), nameGap: 52 }),
    series: [
      {
        type: "scatter",
        name: "other contenders",
        color: colors.muted,
        symbolSize: 3,
        progressive: 0,
        data: points.filter(({ place }) => place),
      },
      {
        type: "scatter",
        name: "first pick",
        color: colors.accent,
        symbolSize: 5,
        progressive: 0,
        data: points.filter(({ place }) => !place),
      },
      {
        type: "line",
        silent: true,
        z: 1,
        symbol: "none",
        color: colors.muted,
        lineStyle: { width: 1 },
        data: ends.map((end) => [end, end]),
      },
    ],
  });
  return html`<${Panel} title="Predicted against measured" aside="Held-out shapes">
    <${Chart}
      label="${count(points.length)} predicted times against their measurements"
      draw=${draw}
      inputs=${[accuracy]}
      height=${HEIGHT}
      onPick=${opening(accuracy)}
    />
  <//>`;
}

export function Efficiencies({ accuracy, ranked }) {
  const draw = (colors) => ({
    tooltip: {
      formatter: ({ data: { problem, value } }) =>
        `${problemText(problem)}\n${value[1].toFixed(3)} of the best speed`,
    },
    xAxis: xAxis("held-out shapes, worst first (%)", { max: 100 }),
    yAxis: yAxis("best time / first pick's time", { scale: true, max: 1 }),
    series: {
      type: "scatter",
      color: colors.accent,
      symbolSize: 5,
      data: ranked.map(({ problem, top1_efficiency }, index) => ({
        problem,
        value: [(100 * (index + 0.5)) / ranked.length, top1_efficiency],
      })),
    },
  });
  return html`<${Panel} title="Top-1 efficiency" aside="1 is the best config that was timed">
    ${
      ranked.length
        ? html`<${Chart}
            label="Efficiency of the first pick on each shape, from ${ranked[0].top1_efficiency.toFixed(3)} up"
            draw=${draw}
            inputs=${[accuracy]}
            height=${HEIGHT}
            onPick=${opening(accuracy)}
          />`
        : html`<p class="empty">No held-out shape has timings of several configs.</p>`
    }
  <//>`;
}

export function Coverage({ accuracy, plane }) {
  const [across, up] = plane;
  const sizeAxis = {
    type: "log",
    logBase: 4,
    axisLabel: { formatter: (size) => (size < 1024 ? size : `${size / 1024}k`) },
  };
  const dots = (name, color, problems) => ({
    type: "scatter",
    name,
    color,
    symbolSize: 5,
    progressive: 0,
    data: problems.map((problem) => ({ problem, value: [problem[across], problem[up]] })),
  });
  const draw = (colors) => ({
    legend: {},
    tooltip: { formatter: ({ data }) => problemText(data.problem) },
    xAxis: xAxis(across.toUpperCase(), sizeAxis),
    yAxis: yAxis(up.toUpperCase(), sizeAxis),
    series: [
      dots("fitted", colors.accent, accuracy.fitted),
      dots(
        "held out",
        colors.other,
        accuracy.held_out.map(({ problem }) => problem),
      ),
    ],
  });
  const planes = ["mn", "mk", "nk"].map((pair) => [pair, [...pair.toUpperCase()].join(" and ")]);
  return html`<${Panel} title="Shapes covered" aside="Far from these, ranges widen">
    <${Controls}><${Choice} label="Sizes" name="plane" value=${plane} options=${planes} /><//>
    <${Chart}
      label="${count(accuracy.fitted.length)} fitted and ${count(accuracy.held_out.length)} held-out shapes"
      draw=${draw}
      inputs=${[accuracy, plane]}
      height=${HEIGHT}
      onPick=${opening(accuracy)}
    />
  <//>`;
}
