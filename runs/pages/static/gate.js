// Where candidates fell out of the gate, and why.
import { h } from "./dom.js";
import { counted, whole } from "./format.js";
import { link, outcomeOf } from "./marks.js";
import { card, empty, meter, table } from "./parts.js";

const STAGES = { agent: "Agent", build: "Build", analysis: "Analyzers", device: "Device" };
const SURVIVED = { agent: "Submitted", build: "Built", analysis: "Reached the device", device: "Passed and timed" };

function tally(run) {
  const falls = new Map();
  for (const each of run.all) {
    if (each.speedup != null) continue;
    const key = `${each.stage} ${outcomeOf(each)}`;
    if (!falls.has(key)) falls.set(key, { stage: each.stage, reason: outcomeOf(each), count: 0 });
    Object.assign(falls.get(key), { last: each.id }).count++;
  }
  return [...falls.values()].sort((a, b) => b.count - a.count);
}

function funnel(run, falls) {
  let left = run.all.length;
  const steps = [{ name: "Recorded", left, lost: 0 }];
  for (const [stage, name] of Object.entries(SURVIVED)) {
    const lost = falls.reduce((sum, fall) => sum + (fall.stage === stage ? fall.count : 0), 0);
    steps.push({ name, left: (left -= lost), lost });
  }
  const columns = [
    ["Stage", (step) => step.name],
    ["", (step) => meter(step.left / run.all.length), "bar"],
    ["Left", (step) => whole(step.left), "number"],
    ["Fell out", (step) => (step.lost ? h("span.down", whole(step.lost)) : ""), "number"],
  ];
  return table(columns, steps);
}

function causes(run, falls, filter) {
  if (!falls.length) return empty("No candidate has fallen out.");
  const matches = (fall) => (each) => each.speedup == null && each.stage === fall.stage && outcomeOf(each) === fall.reason;
  const onclick = (fall) => () => filter(`${STAGES[fall.stage]}: ${fall.reason}`, matches(fall));
  const columns = [
    ["Reason", (fall) => h("button.link", { onclick: onclick(fall), title: "List them" }, fall.reason)],
    ["Stage", (fall) => STAGES[fall.stage]],
    ["", (fall) => meter(fall.count / falls[0].count, "bad"), "bar"],
    ["Count", (fall) => whole(fall.count), "number"],
    ["Latest", (fall) => link(run, fall.last), "number"],
  ];
  return table(columns, falls);
}

export function gate(run, filter) {
  if (!run.all.length) return card(null, empty("No candidate has reached the gate."));
  const falls = tally(run);
  const unanalyzed = run.all.filter((each) => each.unanalyzed).length;
  const caveat = unanalyzed > 0 && h("p.muted", `Unanalyzed: ${counted(unanalyzed, "candidate")} ran whole, and met no analyzer.`);
  return h(".columns", card("How far they got", funnel(run, falls), caveat), card("Why they fell out", causes(run, falls, filter)));
}
