// How a candidate is named wherever it appears, so that no warning about it is ever left off.
import { h } from "./dom.js";
import { DASH, gain, times } from "./format.js";
import { badge } from "./parts.js";

const TONES = { clean: "good", review: "good", incomplete: "warn", error: "bad" };

export function link(run, id) {
  return h("a.tight", { href: run.href(id) }, `#${id}`);
}

export function links(run, ids) {
  return ids.length ? ids.map((id, at) => [at ? " " : "", link(run, id)]) : DASH;
}

// Each is [word, explanation].
export function warnings(candidate) {
  const isTimed = candidate.speedup != null;
  return [
    isTimed && candidate.timing === "estimated" && ["estimated", "By the simulator, not measured on a GPU"],
    isTimed && candidate.verdict === "incomplete" && ["incomplete", "Timed, though its checks did not finish"],
    isTimed && !candidate.ranked && ["not ranked", "Timed in another test cell than the rest of the run"],
    candidate.unanalyzed && ["unanalyzed", "It could not be traced, so no analyzer has read it"],
  ].filter(Boolean);
}

export function warningBadges(candidate) {
  return h("span.badges", warnings(candidate).map(([word, why]) => badge(word, "warn", why)));
}

export function verdictOf(candidate) {
  const words = candidate.speedup == null ? `${candidate.verdict}: ${outcomeOf(candidate)}` : candidate.verdict;
  return badge(words, TONES[candidate.verdict]);
}

export function result(candidate) {
  return [candidate.speedup == null ? verdictOf(candidate) : times(candidate.speedup), " ", warningBadges(candidate)];
}

export function outcomeOf(candidate) {
  return candidate.speedup == null ? (candidate.fault ?? "not timed") : times(candidate.speedup);
}

export function inWords(candidate) {
  return [`#${candidate.id} ${outcomeOf(candidate)}`, ...warnings(candidate).map(([word]) => word)].join(", ");
}

export function gainOf(candidate) {
  if (candidate.gain == null) return DASH;
  return h(`span.${candidate.gain < 1 ? "down" : "up"}`, gain(candidate.gain));
}

export function remark(candidate) {
  const twin = candidate.duplicate_of ? `Same code as #${candidate.duplicate_of}. ` : "";
  return twin + (candidate.move === "seed" ? candidate.approach : candidate.note || candidate.approach);
}

// The columns of a table of candidates.
export function columnsFor(run) {
  return [
    ["Candidate", (each) => [link(run, each.id), " ", each.promoted ? bestBadge(run, each) : ""], "tight"],
    ["Result", result, "tight"],
    ["Gain", gainOf, "number"],
    ["Parents", (each) => links(run, each.parents), "tight"],
    ["Move", (each) => each.move],
    ["Agent", (each) => each.agent, "name"],
    ["Change", remark, "prose"],
  ];
}

export function bestBadge(run, candidate) {
  return candidate === run.best ? badge("best", "good") : badge("was best");
}
