// Which part of the family is drawn, and where. Of any run it draws a bounded part round one candidate.

export const BOX = { height: 36, gap: 9 };
export const DOTS = { pitch: 14, across: 6, most: 24 };

const ANCESTORS = 24;
const COLUMNS = 34;
const BOXES = 48;
const BOXES_PER_PARENT = 5;
const SMALL_RUN = 30;

function chainOf(candidate, length) {
  const chain = [];
  for (let each = candidate; each && chain.length < length; each = each.parent) chain.push(each);
  return chain.reverse();
}

function keptAndTheirAncestors(run) {
  const found = new Set([...run.line, ...run.overview.frontier.map((place) => run.byId.get(place.id))]);
  for (const each of found) if (each.parent) found.add(each.parent);
  return found;
}

// Boxes go to the focus's ancestors, then to the frontier's, then to those that have children.
function chooseBoxes(run, spine, tops) {
  const columns = new Map(spine.map((each, column) => [each, column]));
  const kept = keptAndTheirAncestors(run);
  const isSmall = run.all.length <= SMALL_RUN;
  const most = spine.length + BOXES;
  for (const deserves of [(each) => kept.has(each), (each) => isSmall || each.children.length]) {
    const offer = (children, column) => {
      const chosen = children.filter((each) => !columns.has(each) && deserves(each));
      for (const each of chosen.slice(0, isSmall ? SMALL_RUN : BOXES_PER_PARENT)) {
        if (columns.size < most && column < COLUMNS) columns.set(each, column);
      }
    };
    offer(tops, 0);
    for (const [each, column] of columns) offer(each.children, column + 1); // It also visits what it adds.
  }
  return columns;
}

// The other children of one parent, as a block of dots.
function broodOf(members) {
  const rank = (each) => (each.ranked ? each.speedup : 0);
  const room = members.length > DOTS.most ? DOTS.most - DOTS.across : DOTS.most;
  const shown = members.sort((a, b) => rank(b) - rank(a)).slice(0, room);
  const rows = Math.ceil(Math.min(members.length, DOTS.most) / DOTS.across);
  return { shown, more: members.length - shown.length, height: rows * DOTS.pitch + 6 };
}

// Gives boxes and broods, each with its parent, column and `y`: the height at which its edge arrives.
export function layOut(run, focus) {
  const spine = chainOf(focus, ANCESTORS);
  const tops = spine[0].parent ? [spine[0]] : run.roots;
  const columns = chooseBoxes(run, spine, tops);
  const [boxes, broods, floors] = [new Map(), [], []];

  const reaches = new Map();
  const boxed = (children) => children.filter((each) => columns.has(each));
  for (const each of [...columns.keys()].sort((a, b) => b.id - a.id)) {
    reaches.set(each, Math.max(columns.get(each), ...boxed(each.children).map((child) => reaches.get(child))));
  }
  const weight = (each) => (spine.includes(each) ? Infinity : reaches.get(each) + (run.line.has(each) ? COLUMNS : 0));

  // A parent stands level with its first child, so a line of descent is straight.
  function place(children, parent, column, least) {
    let first = null;
    const claim = (y, above, height) => {
      floors[column] = y - above + height + BOX.gap;
      first ??= y;
    };
    for (const each of boxed(children).sort((a, b) => weight(b) - weight(a))) {
      const lowest = Math.max(least, (floors[column] ?? 0) + BOX.height / 2);
      const y = place(each.children, each, column + 1, lowest) ?? lowest;
      boxes.set(each, { column, y });
      claim(y, BOX.height / 2, BOX.height);
    }
    const rest = children.filter((each) => !columns.has(each));
    if (rest.length) {
      const brood = { parent, column, y: Math.max(least, (floors[column] ?? 0) + 10), ...broodOf(rest) };
      broods.push(brood);
      claim(brood.y, 10, brood.height);
    }
    return first;
  }

  place(tops, null, 0, BOX.height / 2);
  return { boxes, broods, top: spine[0], columns: floors.length, height: Math.max(...floors) };
}
