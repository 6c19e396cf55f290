// The best speedup against time and against dollars.
import { h, slot } from "./dom.js";
import { interval } from "./format.js";
import { inWords } from "./marks.js";
import { card, empty } from "./parts.js";
import { axis, band, level, plain, plot, seriesColour } from "./plots.js";
import { colour } from "./theme.js";

const MAX_DOTS = 800;

function clockFor(seconds) {
  return seconds > 7200 ? ["hours", 3600] : seconds > 180 ? ["minutes", 60] : ["seconds", 1];
}

// A staircase that runs on to `end`.
function staircase(run, xOf, end) {
  const steps = run.overview.progress;
  const held = [...steps, steps.at(-1)];
  const x = [...steps.map(xOf), Math.max(end, xOf(steps.at(-1)))];
  const color = seriesColour(0);
  const [low, high, y] = ["low", "high", "speedup"].map((key) => held.map((step) => step[key]));
  const text = (step) => plain(inWords(run.byId.get(step.id)) + (step.low ? ` (${interval([step.low, step.high])})` : ""));
  return [
    ...(low.some(Boolean) ? band(x, low, high, color, "hv") : []),
    { x, y, mode: "lines", line: { color, width: 2, shape: "hv" }, hoverinfo: "skip", showlegend: false },
    {
      name: low.some(Boolean) ? "New best, with its 95% interval" : "New best",
      x: steps.map(xOf),
      y: steps.map((step) => step.speedup),
      customdata: steps.map((step) => step.id),
      hovertext: steps.map(text),
      hoverinfo: "text",
      mode: "markers",
      marker: { color, size: steps.length > 40 ? 4 : 8 },
    },
  ];
}

function others(run, unit) {
  const ranked = run.all.filter((each) => each.ranked && !each.promoted);
  const stride = Math.ceil(ranked.length / MAX_DOTS);
  const shown = ranked.filter((_, at) => at % stride === 0);
  return {
    showlegend: shown.length > 0,
    name: stride > 1 ? `Others (1 in ${stride})` : "Others",
    x: shown.map((each) => each.elapsed_s / unit),
    y: shown.map((each) => each.speedup),
    customdata: shown.map((each) => each.id),
    hovertext: shown.map((each) => plain(inWords(each))),
    hoverinfo: "text",
    mode: "markers",
    marker: { color: colour("faint"), opacity: 0.55, size: shown.length > 200 ? 4 : 6 },
  };
}

function layout(run, xaxis) {
  const isNearBaseline = run.overview.progress[0].speedup < 1.5;
  const marks = [run.best.timing, run.overview.progress.some((step) => step.unanalyzed) && "some unanalyzed"];
  const yaxis = axis(`Speedup (${marks.filter(Boolean).join(", ")})`, { ticksuffix: "× " });
  return { xaxis, yaxis, showlegend: true, shapes: isNearBaseline ? [level(1)] : [] };
}

function againstTime(run) {
  const { elapsed_s } = run.overview.spend;
  const [units, unit] = clockFor(elapsed_s);
  const data = [others(run, unit), ...staircase(run, (step) => step.elapsed_s / unit, elapsed_s / unit)];
  return { data, layout: layout(run, axis(`Time (${units})`, { rangemode: "tozero" })) };
}

function againstDollars(run) {
  const data = staircase(run, (step) => step.spent_usd, run.overview.spend.usd);
  return { data, layout: layout(run, axis("Spend (dollars)", { rangemode: "tozero", tickprefix: "$" })) };
}

export function progressPlots(run) {
  const open = (point) => point.customdata && (location.hash = run.href(point.customdata));
  const titles = ["Best speedup against time", "Best speedup against dollars"];
  const [time, money] = titles.map((title) => plot(title, open));
  const element = slot((hasBest, isPaid) => {
    if (!hasBest) return card(titles[0], empty("No candidate has passed the gate, so there is nothing to plot."));
    const free = h("p.muted", "No dollars are recorded, so there is no plot against them.");
    return h(".columns", card(titles[0], time, !isPaid && free), isPaid && card(titles[1], money));
  });
  let drawn;
  return {
    element,
    show(version, spend) {
      const key = JSON.stringify([version, spend.usd, Math.round(spend.elapsed_s / 10)]);
      element.show(Boolean(run.best), spend.usd > 0);
      if (key !== drawn && run.best) this.redraw();
      drawn = key;
    },
    redraw() {
      time.draw(() => againstTime(run));
      money.draw(() => againstDollars(run));
    },
  };
}
