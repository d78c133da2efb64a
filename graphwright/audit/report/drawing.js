// Draws the nodes around one change, as they were before its rewrite and after it.

const SIDES = ["before", "after"];
const MOST_DRAWN = 9;
const MOST_READERS = 2;
const MOST_ROWS = 5;
const MOST_IN_A_ROW = 3;
const BOX = { width: 134, height: 36, across: 6, down: 20, characters: 19 };
const LANE_WIDTH = 3;

const producer = (input) => input.replace(/^\^/, "").split(":")[0];
const isEdit = (change) => change.action !== "declined" && change.action !== "warning";

/** Such as `Const false` or `Const float32[3,3]`. */
function nodeSummary(change, side) {
  const [op, dtype, shape, value] = ["op", "dtype", "shape", "value"].map(
    (name) => change[`${name}_${side}`],
  );
  const type = dtype && `${dtype}[${shape ?? ""}]`;
  return [op, value && (value.length <= 13 || !type) ? value : type].filter(Boolean).join(" ");
}

/** The net effect on each node of the rewrite that made `chosen`, in the same function. */
function netChanges(changes, chosen) {
  const sameRewrite = (index) => changes[index]?.rewrite === chosen.rewrite;
  let index = chosen.index;
  while (sameRewrite(index - 1)) index--;
  const nodes = new Map();
  for (; sameRewrite(index); index++) {
    const change = changes[index];
    if (change.node == null || change.function != chosen.function || !isEdit(change)) continue;
    const [before, after] = SIDES.map((side) =>
      change[`op_${side}`] == null
        ? null
        : { summary: nodeSummary(change, side), inputs: change[`inputs_${side}`] ?? [] },
    );
    if (!nodes.has(change.node)) nodes.set(change.node, { before, origins: [] });
    const node = nodes.get(change.node);
    node.after = after;
    node.origins = node.origins.concat(change.origins ?? []);
  }
  return nodes;
}

function netAction(node) {
  if (!node) return "unchanged";
  if (!node.before) return "added";
  return node.after ? "modified" : "removed";
}

/** For each node, the changed nodes that read it on one side. */
function readersOn(nodes, side) {
  const readers = new Map();
  for (const [name, node] of nodes) {
    for (const input of new Set(node[side]?.inputs.map(producer))) {
      if (!readers.has(input)) readers.set(input, []);
      readers.get(input).push(name);
    }
  }
  return (name) => readers.get(name) ?? [];
}

/** The node itself, or where it does not exist: what stands for it, or else what read it. */
function centreOn(nodes, name, side) {
  const exists = (each) => nodes.get(each)?.[side];
  if (exists(name) || !nodes.has(name)) return name;
  if (side === "after") {
    const heir = [...nodes].find(([each, node]) => exists(each) && node.origins.includes(name));
    if (heir) return heir[0];
  } else {
    const origins = new Set(nodes.get(name).origins.filter(exists));
    const readers = readersOn(nodes, side);
    const last = [...origins].findLast((each) => !readers(each).some((r) => origins.has(r)));
    if (last !== undefined) return last;
  }
  const readers = readersOn(nodes, side === "after" ? "before" : "after");
  const downstream = new Set([name]);
  for (const each of downstream) {
    if (exists(each)) return each;
    for (const reader of readers(each)) downstream.add(reader);
  }
  return name;
}

/** A node, a reader or two, and its nearest inputs. The log has no inputs of an unchanged node. */
function sideGraph(nodes, centre, side) {
  if (!nodes.get(centre)?.[side]) return { boxes: [], edges: [] };
  const readers = readersOn(nodes, side)(centre).slice(0, MOST_READERS);
  const heights = new Map([...readers.map((name) => [name, 0]), [centre, readers.length ? 1 : 0]]);
  for (const [name, height] of heights) {
    if (readers.includes(name) && name !== centre) continue;
    for (const input of nodes.get(name)?.[side]?.inputs.map(producer) ?? []) {
      const hasRoom = heights.size < MOST_DRAWN && height + 1 < MOST_ROWS;
      if (hasRoom && !heights.has(input)) heights.set(input, height + 1);
    }
  }
  const boxes = new Map();
  for (const name of heights.keys()) {
    const node = nodes.get(name);
    boxes.set(name, { name, action: netAction(node), width: BOX.width, inputs: [], ...node?.[side] });
  }
  const edges = [...boxes.values()].flatMap((to) =>
    [...new Set(to.inputs)]
      .map((input) => ({ from: boxes.get(producer(input)), to, control: input[0] === "^" }))
      .filter((edge) => edge.from),
  );
  return { boxes: [...boxes.values()], edges };
}

/** Puts each box in the lowest free row above its consumers. Long edges get lanes between. */
function layOut({ boxes, edges }) {
  const rows = [];
  const rank = (box) => {
    if (box.rank === undefined) {
      box.rank = -1; // A loop's back edge meets this, and adds no row.
      const consumers = edges.filter((edge) => edge.from === box);
      let row = Math.max(0, ...consumers.map((edge) => rank(edge.to) + 1));
      while (rows[row]?.length === MOST_IN_A_ROW) row++;
      (rows[row] ??= []).push(Object.assign(box, { rank: row, below: [] }));
    }
    return box.rank;
  };
  boxes.forEach(rank);
  for (const edge of edges) {
    edge.route = [edge.from];
    for (let row = edge.from.rank - 1; row > edge.to.rank; row--) {
      const lane = { width: LANE_WIDTH, below: [] };
      rows[row].push(lane);
      edge.route.push(lane);
    }
    edge.route.push(edge.to);
    edge.route.slice(1).forEach((stop, index) => edge.route[index].below.push(stop));
  }
  const pitch = BOX.height + BOX.down;
  const pull = ({ below }) =>
    below.reduce((sum, stop) => sum + (stop.x ?? 0), 0) / (below.length || 1);
  let width = 0;
  rows.forEach((row, number) => {
    row.sort((a, b) => pull(a) - pull(b));
    const span = row.reduce((sum, stop) => sum + stop.width + BOX.across, 0);
    let left = -span / 2;
    for (const stop of row) {
      stop.x = left + (stop.width + BOX.across) / 2;
      stop.y = ((rows.length - 1) / 2 - number) * pitch;
      left += stop.width + BOX.across;
    }
    width = Math.max(width, span);
  });
  return { boxes, edges, width, height: rows.length * pitch };
}

function addShape(parent, tag, attributes, text = "") {
  const shape = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return parent.appendChild(shape);
}

function addEdge(svg, { route, control }) {
  const half = BOX.height / 2;
  let [x, y] = [route[0].x, route[0].y + half];
  let path = `M${x} ${y}`;
  for (const stop of route.slice(1)) {
    const last = stop === route.at(-1);
    const end = last ? stop.x + Math.max(-45, Math.min(45, (x - stop.x) / 4)) : stop.x;
    const top = stop.y - half - (last ? 5 : 0);
    path += `C${x} ${y + 10} ${end} ${top - 10} ${end} ${top}`;
    [x, y] = [end, last ? top : stop.y + half];
    path += `V${y}`;
  }
  addShape(svg, "path", { d: path, class: control ? "control" : "" });
  addShape(svg, "path", { d: `M${x - 3} ${y}h6l-3 5z`, class: "head" });
}

function addBox(svg, { name, summary, action, x, y }, isChosen) {
  const { width, height, characters } = BOX;
  const group = addShape(svg, "g", {
    class: isChosen ? `${action} chosen` : action,
    transform: `translate(${x} ${y})`,
  });
  addShape(group, "title", {}, summary ? `${name}\n${summary}` : name);
  addShape(group, "rect", { x: -width / 2, y: -height / 2, width, height, rx: 6 });
  const tail = name.length > characters ? `…${name.slice(1 - characters)}` : name;
  addShape(group, "text", { y: summary ? -3 : 4 }, tail);
  if (summary) {
    const head = summary.length > characters ? `${summary.slice(0, characters - 1)}…` : summary;
    addShape(group, "text", { y: 11 }, head);
  }
}

/** Fills the two SVG elements, at one scale. */
function drawChange(changes, chosen, svgs) {
  const nodes = isEdit(chosen) ? netChanges(changes, chosen) : new Map();
  const layouts = SIDES.map((side) =>
    layOut(sideGraph(nodes, centreOn(nodes, chosen.node, side), side)),
  );
  const width = Math.max(svgs[0].clientWidth, ...layouts.map((layout) => layout.width));
  const height = Math.max(svgs[0].clientHeight, ...layouts.map((layout) => layout.height));
  layouts.forEach(({ boxes, edges }, side) => {
    const svg = svgs[side];
    svg.replaceChildren();
    svg.setAttribute("viewBox", `${-width / 2} ${-height / 2} ${width} ${height}`);
    for (const edge of edges) addEdge(svg, edge);
    for (const box of boxes) addBox(svg, box, box.name === chosen.node);
    if (!boxes.length) {
      const why = nodes.has(chosen.node) ? "not in the graph" : "no node changed";
      addShape(svg, "text", { class: "nothing" }, why);
    }
  });
}
