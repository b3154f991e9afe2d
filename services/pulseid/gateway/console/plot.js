// Scatter plots and Wigner-Ville images.

import { fill, h } from "./dom.js";
import uPlot from "./vendor/uplot/uPlot.esm.js";

// `identify --plot` draws with the same colours.
const PALETTE = [
  "#2563eb",
  "#f59e0b",
  "#10b981",
  "#8b5cf6",
  "#06b6d4",
  "#ec4899",
  "#84cc16",
  "#a16207",
  "#0f766e",
  "#f97316",
  "#6366f1",
  "#c026d3",
  "#38bdf8",
  "#4d7c0f",
  "#eab308",
  "#64748b",
];
const UNKNOWN_COLOUR = "#dc2626";
const STRAY_COLOUR = "#b6bfcc";
const HEAT = [
  [8, 12, 36],
  [59, 28, 120],
  [160, 46, 124],
  [243, 112, 78],
  [252, 245, 180],
];
const REACH_PX = 12;

/** A function from a label to its colour. Names take the palette in the order they are met. */
export function palette(names = []) {
  const taken = new Map();
  const colourOf = (label) => {
    if (label === null) return STRAY_COLOUR;
    if (label === "unknown") return UNKNOWN_COLOUR;
    if (!taken.has(label)) taken.set(label, PALETTE[taken.size % PALETTE.length]);
    return taken.get(label);
  };
  names.forEach(colourOf);
  return colourOf;
}

/** The colours that the site's emitters keep from page to page. */
export const siteColour = palette();

export const swatch = (colour) => h("span.swatch", { style: { background: colour } });

/** The range of `values`, with a margin of `share` of it, and at least `least` of their size. */
function padded(values, share, least = 0) {
  let [min, max] = [Infinity, -Infinity];
  for (const column of values) {
    for (const value of column) [min, max] = [Math.min(min, value), Math.max(max, value)];
  }
  if (min > max) return { min: 0, max: 1 };
  const margin = Math.max((max - min) * share, Math.abs(max) * least) || 1;
  return { min: min - margin, max: max + margin };
}

function paint(plot, groups, joined) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  for (const { label, colour, x, y } of groups) {
    const radius = (joined ? 2.5 : label === null ? 1 : 1.6) * devicePixelRatio;
    ctx.fillStyle = ctx.strokeStyle = colour;
    ctx.lineWidth = devicePixelRatio;
    ctx.beginPath();
    x.forEach((_, i) => {
      const [left, top] = [plot.valToPos(x[i], "x", true), plot.valToPos(y[i], "y", true)];
      if (label === "unknown" && !joined) {
        for (const slope of [-1.6, 1.6]) {
          ctx.moveTo(left - 1.6 * radius, top - slope * radius);
          ctx.lineTo(left + 1.6 * radius, top + slope * radius);
        }
      } else ctx.fillRect(left - radius, top - radius, 2 * radius, 2 * radius);
      if (joined) ctx.lineTo(left, top);
    });
    ctx.globalAlpha = joined ? 0.35 : 1;
    ctx.stroke();
    ctx.globalAlpha = 1;
  }
  ctx.restore();
}

function nearest(plot, groups) {
  let [found, least] = [null, REACH_PX];
  for (const { label, x, y } of groups) {
    x.forEach((_, i) => {
      const across = plot.valToPos(x[i], "x") - plot.cursor.left;
      if (Math.abs(across) >= least) return;
      const distance = Math.hypot(across, plot.valToPos(y[i], "y") - plot.cursor.top);
      if (distance < least) [found, least] = [{ label, y: y[i] }, distance];
    });
  }
  return found;
}

/**
 * A plot that zooms by dragging and resets on a double click.
 * `.show(groups)` draws groups of `{ label, colour, x, y }`; a null label is for stray pulses.
 */
export function scatter({ xLabel, yLabel, height, clock = false, joined = false, least = 1e-5 }) {
  const [canvas, tip, legend] = [h("div"), h("div.tip", { hidden: true }), h("div.legend")];
  const element = h("div.plot", { role: "img", "aria-label": `${yLabel} against ${xLabel}` });
  const style = getComputedStyle(document.documentElement);
  const line = { stroke: () => style.getPropertyValue("--line"), width: 1 };
  const font = `12px ${style.getPropertyValue("--sans")}`;
  const axis = (label, more) => ({
    label,
    font,
    labelFont: font,
    labelSize: 22,
    grid: line,
    ticks: line,
    stroke: () => style.getPropertyValue("--muted"),
    ...more,
  });
  const numbers = (_, ticks) => ticks.map((tick) => String(+tick.toPrecision(10)));
  const times = (_, ticks, __, ___, step) =>
    ticks.map((tick) =>
      new Date(Math.round(tick * 1000)).toISOString().slice(11, step < 1 ? 23 : 19),
    );
  let groups = [];
  let zoomed = false;
  const scale = (x, y) => plot.batch(() => [plot.setScale("x", x), plot.setScale("y", y)]);
  const fit = () => {
    // Strays fall anywhere in the band, and would squeeze the emitters into one line.
    const trains = groups.filter((group) => group.label !== null);
    const heights = (trains.length ? trains : groups).map((group) => group.y);
    scale(
      padded(
        groups.map((group) => group.x),
        0.01,
      ),
      padded(heights, joined ? 0.15 : 0.05, least),
    );
  };
  const wide = (_, ticks) => 24 + 7 * Math.max(5, ...(ticks ?? []).map((tick) => tick.length));
  const zoom = () => {
    const { left, top, width, height: tall } = plot.select;
    if (width < 4 || tall < 4) return;
    zoomed = true;
    scale(
      { min: plot.posToVal(left, "x"), max: plot.posToVal(left + width, "x") },
      { min: plot.posToVal(top + tall, "y"), max: plot.posToVal(top, "y") },
    );
    plot.setSelect({ width: 0, height: 0 }, false);
  };
  const point = () => {
    const found = plot.cursor.left >= 0 && nearest(plot, groups);
    tip.hidden = !found;
    if (!found) return;
    fill(tip, h("strong", found.label ?? "stray"), ` ${+found.y.toPrecision(7)}`);
    Object.assign(tip.style, { left: `${plot.cursor.left}px`, top: `${plot.cursor.top}px` });
  };
  const exact = { time: false, auto: false, range: (_, min, max) => [min ?? 0, max ?? 1] };
  const plot = new uPlot(
    {
      mode: 2,
      width: 600,
      height,
      padding: [12, 24, 0, 0],
      legend: { show: false },
      scales: { x: exact, y: exact },
      axes: [
        axis(xLabel, { size: 32, space: 100, values: clock ? times : numbers }),
        axis(yLabel, { size: wide, values: numbers }),
      ],
      series: [{}, { facets: [{ scale: "x" }, { scale: "y" }], paths: () => null }],
      cursor: {
        drag: { x: true, y: true, setScale: false },
        points: { show: false },
        dataIdx: () => null,
        bind: { dblclick: () => () => [(zoomed = false), fit()] },
      },
      hooks: { draw: [() => paint(plot, groups, joined)], setSelect: [zoom], setCursor: [point] },
    },
    [null, [[], []]],
    canvas,
  );
  plot.over.append(tip);
  const watcher = new ResizeObserver(() => {
    if (element.isConnected) return plot.setSize({ width: element.clientWidth, height });
    watcher.disconnect();
    plot.destroy();
  });
  watcher.observe(element);
  element.show = (given) => {
    groups = given;
    const entry = (g) => h("span", swatch(g.colour), h("bdi", g.label ?? "stray"));
    fill(legend, joined ? [] : groups.map(entry));
    if (zoomed) plot.redraw();
    else fit();
    return element;
  };
  return fill(element, canvas, legend);
}

/** Pulses `{ x, y, label }` as groups to draw: strays beneath, names in order, unknowns on top. */
export function grouped(pulses, colourOf) {
  const groups = new Map();
  for (const { x, y, label } of pulses) {
    if (!groups.has(label)) groups.set(label, { label, x: [], y: [] });
    groups.get(label).x.push(x);
    groups.get(label).y.push(y);
  }
  const rank = ({ label }) => (label === null ? "0" : label === "unknown" ? "2" : `1${label}`);
  return [...groups.values()]
    .sort((a, b) => (rank(a) < rank(b) ? -1 : 1))
    .map((group) => ({ ...group, colour: colourOf(group.label) }));
}

/** A Wigner-Ville image from the gateway: `size` rows of `size` bytes, in base64. */
export function heatmap({ size, pixels }) {
  const canvas = h("canvas.heatmap", {
    width: size,
    height: size,
    role: "img",
    "aria-label": "Wigner-Ville image",
  });
  const image = new ImageData(size, size);
  [...atob(pixels)].forEach((byte, i) => {
    const level = (byte.charCodeAt(0) / 256) * (HEAT.length - 1);
    const [low, high] = HEAT.slice(Math.floor(level));
    image.data.set([...low.map((part, c) => part + (high[c] - part) * (level % 1)), 255], 4 * i);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
