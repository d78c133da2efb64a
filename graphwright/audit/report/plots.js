// Plots a model's figures over its outputs, and the candidates that a search tried.

const TONES = ["blue", "green", "amber", "violet", "teal", "red"];
const MARGIN = { left: 50, right: 12, top: 22, bottom: 20 };

const brief = (digits) => (value) =>
  value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: digits });
const percent = (value) => `${(100 * value).toFixed(1)}%`;

const METRICS = {
  bytes: { title: "bytes", text: brief(3) },
  latency_ms: { title: "latency (ms)", text: brief(3) },
  memory_mib: { title: "memory (MiB)", text: brief(3) },
  accuracy: { title: "accuracy", text: percent },
  agreement: { title: "agreement", text: percent },
  cosine: { title: "cosine", text: (value) => value.toFixed(4) },
  max_error: { title: "largest error", text: (value) => value.toPrecision(2) },
};
const COSTS = ["bytes", "latency_ms", "memory_mib"];
const QUALITIES = ["accuracy", "agreement", "cosine", "max_error"];

/** A cost is drawn from zero, so that noise does not look like a change. */
function axisOf(metric, values) {
  const least = COSTS.includes(metric) ? 0 : Math.min(...values);
  return { least, most: Math.max(...values), text: METRICS[metric].text };
}

/** Adds empty axes, and returns them with the function that gives a point's place. */
function addAxes(parent, heading, [width, height], across, up) {
  const svg = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "svg"));
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.setAttribute("role", "img");
  svg.setAttribute("aria-label", heading);
  const share = ({ least, most }, value) => (most > least ? (value - least) / (most - least) : 0.5);
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const place = (x, y) => [
    MARGIN.left + 6 + share(across, x) * (right - MARGIN.left - 12),
    bottom - 4 - share(up, y) * (bottom - MARGIN.top - 8),
  ];
  addShape(svg, "text", { x: 0, y: 11, class: "heading" }, heading);
  for (const value of new Set([up.least, (up.least + up.most) / 2, up.most])) {
    const y = place(0, value)[1];
    addShape(svg, "line", { x1: MARGIN.left, x2: right, y1: y, y2: y, class: "grid" });
    addShape(svg, "text", { x: MARGIN.left - 5, y: y + 3, "text-anchor": "end" }, up.text(value));
  }
  const ends = across.most > across.least ? { start: across.least, end: across.most } : {};
  for (const [anchor, value] of Object.entries(ends.end == null ? { middle: across.most } : ends)) {
    const label = { x: place(value, 0)[0], y: height - 5, "text-anchor": anchor };
    addShape(svg, "text", label, across.text(value));
  }
  return { svg, place };
}

function addPoint(parent, [cx, cy], r, description) {
  addShape(addShape(parent, "circle", { cx, cy, r }), "title", {}, description);
}

function drawHistory(parent, outputs) {
  const figures = outputs.map((output) => new Map(Object.entries(output.figures)));
  const artefacts = [...new Set(figures.flatMap((each) => [...each.keys()]))];
  const toneOf = (index) => `--tone: var(--${index ? TONES[(index - 1) % TONES.length] : "quiet"})`;
  const days = { least: 0, most: outputs.length - 1, text: (at) => outputs[at].time.slice(0, 10) };
  for (const metric of [...COSTS, "accuracy"]) {
    const series = artefacts.map((artefact) =>
      figures.flatMap((each, at) => {
        const { [metric]: value, accuracy_low, accuracy_high } = each.get(artefact) ?? {};
        const interval = metric === "accuracy" && accuracy_low != null;
        return value == null ? [] : { at, value, ends: interval ? [accuracy_low, accuracy_high] : [] };
      }),
    );
    const values = series.flat().flatMap((point) => [point.value, ...point.ends]);
    if (!values.length) continue;
    const { title, text } = METRICS[metric];
    const { svg, place } = addAxes(parent, title, [220, 130], days, axisOf(metric, values));
    series.forEach((points, index) => {
      const group = addShape(svg, "g", { style: toneOf(index) });
      addShape(group, "polyline", { points: points.map(({ at, value }) => place(at, value)) });
      for (const { at, value, ends } of points) {
        const bar = ends.map((end) => place(at, end));
        if (bar.length) addShape(group, "polyline", { points: bar, class: "interval" });
        const description = `${artefacts[index]}, ${outputs[at].time}: ${text(value)}`;
        addPoint(group, place(at, value), 2.5, description);
      }
    });
  }
  if (!parent.children.length) return;
  const legend = addElement(parent, "ul", "", "legend");
  artefacts.forEach((artefact, index) => {
    addElement(legend, "li", artefact, "key").style.cssText = toneOf(index);
  });
}

function describeCandidate({ weights, activations, io, float_layers, reason }) {
  const kept = float_layers?.length ? `, in float: ${float_layers.join(", ")}` : "";
  return `${weights} weights, ${activations} activations, ${io} inputs and outputs${kept}. ${reason}`;
}

function drawSearch(parent, name, tried) {
  addElement(parent, "h4", `What was tried for ${name}`);
  const quality = QUALITIES.find((metric) => tried.some((each) => each[metric] != null));
  for (const cost of ["bytes", "latency_ms"]) {
    const known = tried.filter((each) => each[cost] != null && each[quality] != null);
    if (!known.length) continue;
    const axes = [cost, quality].map((metric) => axisOf(metric, known.map((each) => each[metric])));
    const heading = `${METRICS[quality].title} against ${METRICS[cost].title}`;
    const { svg, place } = addAxes(parent, heading, [340, 160], ...axes);
    for (const each of known) {
      const group = addShape(svg, "g", { class: each.chosen ? "chosen" : "lost" });
      const [x, y] = place(each[cost], each[quality]);
      addPoint(group, [x, y], each.chosen ? 5 : 3, describeCandidate(each));
      addShape(group, "text", { x: x + 6, y: y - 4 }, tried.indexOf(each) + 1);
    }
  }
  const list = addElement(parent, "ol", "");
  for (const each of tried) {
    const [prefix, className] = each.chosen ? ["Chosen: ", "chosen"] : ["", ""];
    addElement(list, "li", prefix + describeCandidate(each), className);
  }
}

function drawPlots({ outputs, candidates }) {
  const [history, searches] = ["history", "searches"].map(byId);
  history.replaceChildren();
  searches.replaceChildren();
  drawHistory(history, outputs);
  for (const name of new Set(candidates.map((each) => each.export))) {
    drawSearch(searches, name, candidates.filter((each) => each.export === name));
  }
}
