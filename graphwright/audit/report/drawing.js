// Draws the nodes around one change, as they were before its rewrite and after it.

const SIDES = ["before", "after"];
const MOST_CHANGED = 7;
const MOST_DRAWN = 11;
const BOX = { width: 138, height: 36, across: 10, down: 20, characters: 19 };
const LANE_WIDTH = 8;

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

const inputsOf = (node) => SIDES.flatMap((side) => node?.[side]?.inputs ?? []).map(producer);

/** The changed nodes nearest to `start`, and then their unchanged inputs. */
function neighbourhood(nodes, start) {
  const links = new Map([...nodes.keys()].map((name) => [name, []]));
  for (const related of [inputsOf, (node) => node.origins]) {
    for (const [name, node] of nodes) {
      for (const other of related(node).filter((each) => nodes.has(each))) {
        links.get(name).push(other);
        links.get(other).push(name);
      }
    }
  }
  const near = new Set([start]);
  for (const name of near) {
    for (const other of links.get(name) ?? []) if (near.size < MOST_CHANGED) near.add(other);
  }
  for (const name of [...near].flatMap((each) => inputsOf(nodes.get(each)))) {
    if (near.size < MOST_DRAWN && !nodes.has(name)) near.add(name);
  }
  return near;
}

/** One side's boxes and edges. An unchanged node is there only if something drawn reads it. */
function sideGraph(nodes, near, side) {
  const boxes = new Map();
  for (const name of near) {
    const node = nodes.get(name);
    if (!node?.[side]) continue;
    const action = !node.before ? "added" : node.after ? "modified" : "removed";
    boxes.set(name, { name, action, width: BOX.width, ...node[side] });
  }
  const edges = [];
  for (const to of [...boxes.values()]) {
    for (const input of new Set(to.inputs)) {
      const name = producer(input);
      if (near.has(name) && !nodes.has(name) && !boxes.has(name)) {
        boxes.set(name, { name, action: "unchanged", width: BOX.width });
      }
      if (boxes.has(name)) edges.push({ from: boxes.get(name), to, control: input[0] === "^" });
    }
  }
  return { boxes: [...boxes.values()], edges };
}

/** Puts each box one row above its highest consumer, and gives a long edge a lane in each row. */
function layOut({ boxes, edges }) {
  const rank = (box) => {
    if (box.rank === undefined) {
      box.rank = -1; // A loop's back edge meets this, and adds no row.
      const consumers = edges.filter((edge) => edge.from === box);
      box.rank = Math.max(0, ...consumers.map((edge) => rank(edge.to) + 1));
    }
    return box.rank;
  };
  const rows = [];
  for (const box of boxes) (rows[rank(box)] ??= []).push(Object.assign(box, { below: [] }));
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
  const pull = ({ below }) => below.reduce((sum, stop) => sum + (stop.x ?? 0), 0) / (below.length || 1);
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
  const near = neighbourhood(nodes, chosen.node);
  const layouts = SIDES.map((side) => layOut(sideGraph(nodes, near, side)));
  const width = Math.max(svgs[0].clientWidth, ...layouts.map((layout) => layout.width));
  const height = Math.max(svgs[0].clientHeight, ...layouts.map((layout) => layout.height));
  layouts.forEach(({ boxes, edges }, side) => {
    const svg = svgs[side];
    svg.replaceChildren();
    svg.setAttribute("viewBox", `${-width / 2} ${-height / 2} ${width} ${height}`);
    for (const edge of edges) addEdge(svg, edge);
    for (const box of boxes) addBox(svg, box, box.name === chosen.node);
    if (!boxes.length) {
      const why = nodes.has(chosen.node) ? "none of these nodes" : "no node changed";
      addShape(svg, "text", { class: "nothing" }, why);
    }
  });
}
