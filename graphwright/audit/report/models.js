// The list of models, and the searchable changes of the one that is open.

const ROWS_AT_A_TIME = 200;

const byId = (id) => document.getElementById(id);
const modelLinks = [...byId("models").children];
const count = (number) => number.toLocaleString("en");

let journal = { total: 0, changes: [] };
let matches = [];

function addElement(parent, tag, text, className = "") {
  const element = document.createElement(tag);
  return parent.appendChild(Object.assign(element, { textContent: text, className }));
}

function makeCurrent(element) {
  element.parentNode.querySelector("[aria-current]")?.removeAttribute("aria-current");
  element.setAttribute("aria-current", "true");
}

/** A test that passes text holding every word in a search box. */
function searchFor(id) {
  const words = byId(id).value.toLowerCase().split(/\s+/);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

function readJournal(number) {
  const { total, shown, columns } = JSON.parse(byId(`journal-${number}`).textContent);
  const changes = Array.from({ length: shown }, (_, index) => ({ index, text: "" }));
  for (const [name, [values, indices]] of Object.entries(columns)) {
    for (const change of changes) {
      change[name] = values[indices[change.index]];
      change.text += `${change[name] ?? ""}\n`;
    }
  }
  return { total, changes };
}

function subject(change) {
  const part = change.node ?? change.fields?.join(", ");
  return [change.function, part].filter((each) => each != null).join(" › ");
}

function describeSide(change, side) {
  const inputs = change[`inputs_${side}`];
  const value = change[`value_${side}`];
  if (value != null) return `${change[`op_${side}`] ?? ""} ${value}`.trim();
  const rewired = inputs?.length && change.fields?.includes("input");
  return nodeSummary(change, side) + (rewired ? `(${inputs.join(", ")})` : "");
}

function chooseChange(row, change) {
  makeCurrent(row);
  const caption = byId("caption");
  caption.replaceChildren();
  addElement(caption, "span", change.action, `badge ${change.action}`);
  addElement(caption, "code", subject(change));
  const fields = change.node != null && change.fields ? `: ${change.fields.join(", ")}` : "";
  addElement(caption, "span", `by ${change.rewrite}${fields}`, "quiet");
  addElement(caption, "p", change.reason);
  drawChange(journal.changes, change, SIDES.map(byId));
}

function showMoreChanges() {
  const body = byId("changes");
  for (const change of matches.slice(body.rows.length, body.rows.length + ROWS_AT_A_TIME)) {
    const row = addElement(body, "tr", "", change.action);
    const sides = SIDES.map((side) => describeSide(change, side));
    for (const cell of [change.rewrite, change.action, subject(change), ...sides]) {
      addElement(row, "td", cell);
    }
    row.tabIndex = 0;
    row.onfocus = () => chooseChange(row, change);
  }
  byId("more").hidden = body.rows.length === matches.length;
}

function searchChanges() {
  const { total, changes } = journal;
  const wanted = searchFor("change-search");
  matches = changes.filter((change) => wanted(change.text));
  const leftOut = total - changes.length;
  byId("change-count").textContent =
    `${count(matches.length)} of ${count(total)} changes` +
    (leftOut ? `; ${count(leftOut)} are not in this page: see graphwright audit show` : "");
  byId("changes").replaceChildren();
  showMoreChanges();
  document.querySelector("#journal figure").hidden = !matches.length;
  if (matches.length) {
    const index = mostTelling(matches.slice(0, ROWS_AT_A_TIME));
    const row = byId("changes").rows[index];
    chooseChange(row, matches[index]);
    byId("scroller").scrollTop = row.offsetTop - byId("changes").offsetTop;
  }
}

/** Prefers a change that can be drawn, then one in the main graph, then one of many nodes. */
function mostTelling(changes) {
  const worth = changes.map((each) => {
    if (each.node == null || !isEdit(each)) return 0;
    return each.function ? 1 : 2 + (each.origins ?? each.inputs_before ?? []).length;
  });
  return worth.indexOf(Math.max(...worth));
}

function searchModels() {
  const wanted = searchFor("model-search");
  for (const link of modelLinks) link.hidden = !wanted(link.title);
  byId("model-count").textContent = count(modelLinks.filter((link) => !link.hidden).length);
}

function openModel() {
  const link =
    modelLinks.find((each) => each.hash === location.hash) ??
    modelLinks.find((each) => each.dataset.changes !== "0") ??
    modelLinks[0];
  const number = modelLinks.indexOf(link);
  makeCurrent(link);
  byId("facts").replaceChildren(byId(`facts-${number}`).content.cloneNode(true));
  drawPlots(JSON.parse(byId(`plots-${number}`).textContent));
  journal = readJournal(number);
  byId("journal").hidden = !journal.total;
  byId("change-search").value = "";
  searchChanges();
}

byId("model-search").oninput = searchModels;
byId("change-search").oninput = searchChanges;
byId("more").onclick = showMoreChanges;
byId("changes").onkeydown = (event) => {
  const row = event.target;
  const moves = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling };
  const next = moves[event.key];
  next?.focus();
  if (next) event.preventDefault();
};
for (const section of document.querySelectorAll("#scorecard, #attention")) {
  section.onclick = (event) => event.target.hash && byId("explorer").scrollIntoView();
}
addEventListener("hashchange", openModel);
searchModels();
openModel();
