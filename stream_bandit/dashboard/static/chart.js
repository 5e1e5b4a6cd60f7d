// A uPlot line chart that follows its data and its container's width.

import { moment, plural } from "./format.js";
import { ArmName, Component, html } from "./parts.js";

const AXIS = {
  stroke: "#7b8494",
  font: "12px Inter, system-ui, sans-serif",
  grid: { stroke: "#8892a422", width: 1 },
  ticks: { show: false },
};
const TIME_STEPS = [1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 21600, 43200]
  .concat([1, 2, 7, 14, 30, 90, 365, 3650].map((days) => 86400 * days))
  .map((seconds) => 1000 * seconds);
const PERIODS = [
  [86400000 * 365, { year: "numeric" }],
  [86400000, { month: "short", day: "numeric" }],
  [60000, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }],
  [0, { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" }],
];

function timeTicks(_plot, times, _axis, _space, step) {
  const isMidnight = (time) => new Date(time).setHours(0, 0, 0, 0) === time;
  const style = (time) => PERIODS.find(([least]) => least <= (isMidnight(time) ? Math.max(step, 86400000) : step));
  return times.map((time) => new Date(time).toLocaleString([], style(time)[1]));
}

/** As wide as its longest label, so that none is cut. */
const axisWidth = (_plot, labels) => 16 + 7.5 * Math.max(4, ...(labels ?? []).map((label) => label.length));

/** A point between two gaps has no line, so it gets a dot. */
function lonePoints(plot, line) {
  const values = plot.data[line];
  return [...values.keys()].filter((at) => values[at] !== null && values[at - 1] == null && values[at + 1] == null);
}

/**
 * `series` are `{label, colour, values}`. The x axis is time unless `formatX` is given, and there is no y axis
 * without `formatY`. `fill` is "stack" or "under"; `top` fixes the y axis's end. `marks` are `{at, label}`.
 */
export class Chart extends Component {
  state = { hovered: null };

  componentDidMount() {
    this.resizes = new ResizeObserver(() => this.plot?.setSize(this.size()));
    this.resizes.observe(this.holder);
    this.componentDidUpdate({});
  }

  componentWillUnmount() {
    this.resizes.disconnect();
    this.plot?.destroy();
  }

  componentDidUpdate(before) {
    const { x, series, fill } = this.props;
    if (before === this.props) return;
    let lines = series.map(({ values }) => values);
    if (fill === "stack") {
      // The tallest is drawn first, and each lower one covers its foot.
      const sums = x.map(() => 0);
      lines = lines.map((values) => values.map((value, at) => (value === null ? null : (sums[at] += value))));
      lines.reverse();
    }
    const look = JSON.stringify(series.map(({ label, colour }) => [label, colour]));
    if (look !== this.look) {
      this.plot?.destroy();
      this.plot = new uPlot(this.options(), [x, ...lines], this.holder);
      this.look = look;
    } else {
      this.plot.setData([x, ...lines]);
    }
  }

  size() {
    return { width: this.holder.clientWidth, height: this.holder.clientHeight };
  }

  /** Those within the data's time, or so soon after it that the chart can make room. */
  marks() {
    const { x, marks = [] } = this.props;
    return marks.filter(({ at }) => x[0] <= at && at <= x.at(-1) + (x.at(-1) - x[0]) / 4);
  }

  drawMarks({ ctx, bbox, valToPos }) {
    ctx.save();
    ctx.beginPath();
    for (const { at } of this.marks()) {
      ctx.moveTo(valToPos(at, "x", true), bbox.top - 6 * devicePixelRatio);
      ctx.lineTo(valToPos(at, "x", true), bbox.top + bbox.height);
    }
    ctx.setLineDash([4 * devicePixelRatio, 3 * devicePixelRatio]);
    Object.assign(ctx, { strokeStyle: getComputedStyle(this.holder).color, lineWidth: devicePixelRatio });
    ctx.stroke();
    ctx.restore();
  }

  options() {
    const { series, fill, formatX, formatY, top, logX } = this.props;
    const lines = series.map(({ colour }) => ({
      stroke: colour,
      width: fill === "stack" ? 0 : 2,
      fill: { stack: colour, under: `${colour}22` }[fill],
      points: { show: false, filter: lonePoints, size: 5, fill: colour },
      pxAlign: false,
    }));
    const ticks = (format) => (_plot, values) => values.map(format);
    const xAxis = { ...AXIS, size: 28, space: 84, values: formatX ? ticks(formatX) : timeTicks };
    if (!formatX) xAxis.incrs = TIME_STEPS;
    if (logX) {
      xAxis.splits = (_plot, _axis, low, high) => logX.filter((at) => low <= at && at <= high);
      xAxis.filter = (_plot, splits) => splits;
    }
    const xRange = (_plot, low, high) => [low, Math.max(high, ...this.marks().map(({ at }) => at))];
    const yRange = (_plot, low, high) =>
      top ? [0, top] : fill ? [0, 1.15 * high || 1] : uPlot.rangeNum(low ?? 0, high ?? 1, 0.15, true);
    return {
      ...this.size(),
      ms: 1,
      pxAlign: false,
      // A label at either end of the x axis sticks out by half its width.
      padding: formatY ? [10, 22, 0, 0] : [10, 40, 0, 40],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: { x: { time: !formatX, distr: logX ? 3 : 1, range: xRange }, y: { range: yRange } },
      axes: [xAxis, { ...AXIS, show: Boolean(formatY), size: axisWidth, space: 36, values: ticks(formatY ?? String) }],
      series: [{}, ...(fill === "stack" ? lines.reverse() : lines)],
      hooks: {
        setCursor: [({ cursor }) => this.setState({ hovered: cursor.idx ?? null })],
        draw: [(plot) => this.drawMarks(plot)],
      },
    };
  }

  render({ x, series, label, formatX = moment, formatY }, { hovered }) {
    const rows = series.filter(({ values }) => values[hovered] != null);
    const marks = this.marks();
    const near = hovered === null ? [] : marks.filter(({ at }) => this.plot.valToIdx(at) === hovered);
    return html`
      <div class="chart">
        <div class="plot" role="img" aria-label=${marks.length ? `${label}, with ${plural(marks.length, "change")} marked` : label} ref=${(holder) => (this.holder = holder)} />
        ${formatY &&
        rows.length + near.length > 0 &&
        html`<div class="tip ${this.plot.cursor.left > this.plot.width / 2 ? "left" : "right"}">
          <b>${formatX(x[hovered])}</b>
          ${rows.map(
            (row) => html`<div>
              <${ArmName} arm=${row.label} colour=${row.colour} />${formatY(row.values[hovered])}
            </div>`,
          )}
          ${near.slice(0, 3).map((mark) => html`<p class="note">${mark.label}</p>`)}
        </div>`}
      </div>
    `;
  }
}

/** A chart, or a few words while there is too little to draw. */
export const ChartOr = ({ otherwise, ...chart }) =>
  chart.x.length > 1 ? html`<${Chart} ...${chart} />` : html`<div class="chart blank note">${otherwise}</div>`;
