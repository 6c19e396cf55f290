// Every candidate, a page at a time.
import { fill, h } from "./dom.js";
import { duration, whole } from "./format.js";
import { columnsFor } from "./marks.js";
import { card, empty, table } from "./parts.js";

const PAGE_ROWS = 15;
const FILTERS = {
  "All results": () => true,
  Passed: (each) => each.speedup != null,
  "Fell out": (each) => each.speedup == null,
  "New bests": (each) => each.promoted,
  Unanalyzed: (each) => each.unanalyzed,
};
const rank = (each) => (each.ranked ? each.speedup : 0);
const ORDERS = {
  "Newest first": (found) => found.reverse(),
  "Oldest first": (found) => found,
  "Fastest first": (found) => found.sort((a, b) => rank(b) - rank(a)),
};

const options = (table) => Object.keys(table).map((name) => h("option", name));

function mentions(words) {
  if (/^#?\d+$/.test(words)) return (each) => each.id === Number(words.replace("#", ""));
  return (each) => !words || [each.agent, each.move, each.approach, each.note, each.fault].join(" ").toLowerCase().includes(words);
}

export function candidateList(run) {
  let [filters, first] = [FILTERS, 0];
  const turnTo = (row) => {
    first = row;
    show();
  };
  const oninput = () => turnTo(0);
  const search = h("input.grow", { type: "search", placeholder: "A number, agent, approach or change", oninput });
  const filter = h("select", { "aria-label": "Filter", oninput }, options(FILTERS));
  const order = h("select", { "aria-label": "Order", oninput }, options(ORDERS));
  const earlier = h("button", { onclick: () => turnTo(first - PAGE_ROWS) }, "Previous");
  const later = h("button", { onclick: () => turnTo(first + PAGE_ROWS) }, "Next");
  const [rows, place] = [h(".slot"), h("span.muted.grow")];
  const element = card(null, h(".controls", search, filter, order), rows, h(".controls", place, earlier, later));
  const columns = [...columnsFor(run), ["At", (each) => duration(each.elapsed_s), "number"]];

  function show() {
    const matches = mentions(search.value.trim().toLowerCase());
    const found = ORDERS[order.value](run.all.filter(Object.values(filters)[filter.selectedIndex]).filter(matches));
    const page = found.slice(first, first + PAGE_ROWS);
    fill(rows, page.length ? table(columns, page) : empty(run.all.length ? "No candidate matches." : "None yet."));
    fill(place, page.length ? `${whole(first + 1)} to ${whole(first + page.length)} of ${whole(found.length)}` : "");
    earlier.disabled = first === 0;
    later.disabled = first + PAGE_ROWS >= found.length;
  }

  let drawn;
  return {
    element,
    show(version) {
      if (String(version) !== drawn) show();
      drawn = String(version);
    },
    // Narrows the list for another part of the page.
    filter(name, test) {
      filters = { ...FILTERS, [name]: test };
      fill(filter, options(filters)).selectedIndex = Object.keys(filters).indexOf(name);
      search.value = "";
      turnTo(0);
      element.closest("section").scrollIntoView();
    },
  };
}
