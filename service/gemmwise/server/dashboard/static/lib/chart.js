// ECharts in the page's colours. Tooltips are drawn on the canvas, so they never hold markup.

import * as echarts from "echarts";
import { useLayoutEffect, useRef } from "preact/hooks";
import { html } from "./html.js";
import { useSetting } from "./setting.js";
import { dark, palette } from "./theme.js";

function themeOf(colors) {
  const axis = {
    axisLine: { lineStyle: { color: colors.line } },
    axisTick: { show: false },
    axisLabel: { color: colors.muted, fontSize: 11, hideOverlap: true },
    nameTextStyle: { color: colors.muted, fontSize: 11 },
    splitLine: { lineStyle: { color: colors.line, opacity: 0.6 } },
  };
  return {
    textStyle: { color: colors.text, fontFamily: colors.font },
    legend: {
      top: 0,
      left: 0,
      padding: 2,
      itemWidth: 14,
      itemHeight: 8,
      textStyle: { color: colors.muted, fontSize: 11 },
    },
    tooltip: {
      backgroundColor: colors.panel,
      borderColor: colors.line,
      textStyle: { color: colors.text, fontSize: 12 },
    },
    valueAxis: axis,
    logAxis: axis,
    categoryAxis: axis,
  };
}

export const xAxis = (name, more) => ({
  type: "value",
  name,
  nameLocation: "middle",
  nameGap: 24,
  ...more,
});
export const yAxis = (name, more) => ({
  type: "value",
  name,
  nameLocation: "middle",
  nameGap: 40,
  ...more,
});

/** `draw(colors)` gives the chart's options, and runs again when one of `inputs` changes. */
export function Chart({ label, draw, inputs, height = 240, onPick }) {
  const box = useRef();
  const chart = useRef();
  const picking = useRef();
  picking.current = onPick;
  const isDark = useSetting(dark);
  useLayoutEffect(() => {
    const own = (chart.current = echarts.init(box.current, themeOf(palette())));
    own.on("click", (event) => picking.current?.(event));
    const observer = new ResizeObserver(() => {
      const { clientWidth, clientHeight } = box.current;
      if (clientWidth !== own.getWidth() || clientHeight !== own.getHeight()) own.resize();
    });
    observer.observe(box.current);
    return () => {
      observer.disconnect();
      own.dispose();
    };
  }, [isDark]);
  useLayoutEffect(() => {
    const { tooltip, grid, ...options } = draw(palette());
    chart.current.setOption(
      {
        animation: false,
        grid: { left: 56, right: 16, top: options.legend ? 32 : 12, bottom: 42, ...grid },
        tooltip: { renderMode: "richText", confine: true, ...tooltip },
        ...options,
      },
      { notMerge: true },
    );
  }, [isDark, ...inputs]);
  return html`<div
    class="chart"
    ref=${box}
    role="img"
    aria-label=${label}
    style=${{ height: `${height}px` }}
  ></div>`;
}
