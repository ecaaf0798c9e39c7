// Draws what `data.py` wrote. The model's output only ever becomes text nodes.

const FULL = 65535; // a share of 1, and as an index, none
const VEIL = 0.45; // the opacity over a token that is not read
const HEAT = 0.7; // and over the strongest one

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const MEAN = data.layers; // the row after the layers
const steps = data.sequences.flatMap((sequence) => sequence.steps.map((step) => ({ ...step, sequence })));
const state = { step: 0, layer: MEAN, isPinned: false, page: null }; // with no page, the most attended one

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const quoted = (text) => JSON.stringify(text);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) element.append(child);
  return element;
}
const html = (tag, attributes = {}, children = []) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, children = []) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A step's weights, as a row for each layer and one for their mean.
function rowsOf(step) {
  const bytes = new DataView(Uint8Array.from(atob(step.weights), (x) => x.charCodeAt(0)).buffer);
  let at = 0;
  const numbers = (count) => Array.from({ length: count }, () => bytes.getUint16(2 * at++, true));
  const shares = (count) => numbers(count).map((x) => (x / FULL) ** 2);
  const pairs = (count) => {
    const keys = numbers(count);
    return shares(count).map((share, i) => ({ key: keys[i], share })).filter(({ key }) => key !== FULL);
  };
  const rows = Array.from({ length: MEAN + 1 }, () => ({
    kinds: shares(data.kinds.length),
    pages: shares(step.sequence.pages.length),
    keys: pairs(data.strongest),
  }));
  // A block's `presence` is the share of the row's layers that selected it.
  const mean = new Map();
  for (const row of rows.slice(0, MEAN)) {
    row.blocks = pairs(data.topK).map((block) => ({ ...block, presence: 1 }));
    for (const { key, share } of row.blocks) {
      const sum = mean.get(key) ?? { share: 0, presence: 0 };
      mean.set(key, { key, share: sum.share + share / MEAN, presence: sum.presence + 1 / MEAN });
    }
  }
  rows[MEAN].blocks = [...mean.values()];
  return rows;
}

// One view of a page, in the page's pixels. Padding and the rows' ends lie outside the picture.
class Figure {
  constructor(page, view) {
    const [width, height] = page.size;
    const scaled = (area) => area.map((x, i) => x * (i % 2 ? height : width));
    this.cells = new Map(view.cells.map(({ key, area, pixels }) => [key, { box: scaled(area), pixels }]));
    const cells = [...this.cells.values()];
    const [left, top, right, bottom] = hull(cells);
    this.fontSize = Math.max(right - left, bottom - top) / 60;
    for (const [key, cell] of this.cells) cell.veil = rectangle(cell.box, { class: "veil", "data-key": key });
    this.marks = svg("g");
    const frame = { viewBox: `${left} ${top} ${right - left} ${bottom - top}`, preserveAspectRatio: "xMidYMin" };
    const drawing = svg("svg", { ...frame, role: "img", "aria-label": `Page ${page.number}, ${view.name}` }, [
      rectangle(hull(cells.filter((cell) => cell.pixels)), { class: "paper" }),
      svg("image", { href: page.picture, width, height, preserveAspectRatio: "none" }),
      ...cells.filter((cell) => !cell.pixels).map((cell) => rectangle(cell.box, { class: "marker" })),
      ...cells.map((cell) => cell.veil),
      this.marks,
    ]);
    this.element = html("figure", {}, [html("figcaption", {}, [`Page ${page.number}, ${view.name}`]), drawing]);
  }

  draw(step, row, strongest) {
    const presence = new Map();
    const marks = row.keys
      .filter(({ key }) => this.cells.has(key))
      .map(({ key, share }) => {
        const look = { class: "heat", "fill-opacity": (HEAT * share) / strongest, "data-key": key };
        return rectangle(this.cells.get(key).box, look, [svg("title", {}, [percent(share)])]);
      });
    const labels = [];
    for (const block of row.blocks) {
      const keys = Array.from({ length: data.blockSize }, (_, i) => block.key + i).filter((x) => this.cells.has(x));
      if (!keys.length) continue;
      for (const key of keys) presence.set(key, block.presence);
      const cells = keys.map((key) => this.cells.get(key));
      const look = { class: "block", d: outline(cells), opacity: block.presence, "data-key": block.key };
      marks.push(svg("path", look));
      if (block.share < 0.0005) continue;
      const [x, y] = (cells.find((cell) => cell.pixels) ?? cells[0]).box;
      const size = { "font-size": this.fontSize, "stroke-width": this.fontSize / 4 };
      labels.push(svg("text", { class: "share", x, y, dx: "0.2em", dy: "0.2em", ...size }, [percent(block.share)]));
    }
    this.marks.replaceChildren(...marks, ...labels);
    for (const [key, cell] of this.cells) {
      const isInView = step.ranges.some(([start, end]) => start <= key && key < end);
      cell.veil.style.fillOpacity = isInView ? 0 : VEIL * (1 - (presence.get(key) ?? 0));
    }
  }
}

function hull(cells) {
  const side = (i, pick) => cells.reduce((x, cell) => pick(x, cell.box[i]), cells[0].box[i]);
  return [side(0, Math.min), side(1, Math.min), side(2, Math.max), side(3, Math.max)];
}

function rectangle([left, top, right, bottom], attributes, children = []) {
  return svg("rect", { x: left, y: top, width: right - left, height: bottom - top, ...attributes }, children);
}

// The edges that only one of the cells has.
function outline(cells) {
  const edges = new Set();
  for (const { box } of cells) {
    const [left, top, right, bottom] = box.map((x) => x.toFixed(1));
    const own = [`${left} ${top}H${right}`, `${left} ${bottom}H${right}`];
    for (const edge of [...own, `${left} ${top}V${bottom}`, `${right} ${top}V${bottom}`]) {
      if (!edges.delete(edge)) edges.add(edge);
    }
  }
  return [...edges].map((edge) => `M${edge}`).join("");
}

function drawPages(step, rows) {
  const row = rows[state.layer];
  const { pages, imageKeys } = step.sequence;
  const shown = state.page ?? rows[MEAN].pages.indexOf(Math.max(...rows[MEAN].pages));
  pages.forEach((page, index) => {
    page.button.textContent = `Page ${page.number}: ${percent(row.pages[index])}`;
    page.button.setAttribute("aria-pressed", index === shown);
  });
  if (!pages[0].button.isConnected) byId("pages").replaceChildren(...pages.map((page) => page.button));
  const page = pages[shown];
  page.figures ??= page.views.map((view) => new Figure(page, view));
  if (!page.figures[0].element.isConnected) byId("views").replaceChildren(...page.figures.map((x) => x.element));
  const shares = row.keys.filter(({ key }) => imageKeys.has(key)).map(({ share }) => share);
  const strongest = Math.max(...shares, Number.MIN_VALUE);
  for (const figure of page.figures) figure.draw(step, row, strongest);
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  byId("legend").textContent =
    `Red: the ${shares.length} strongest image tokens, with ${percent(sum(shares))} of the attention ` +
    `(all have ${percent(sum(row.pages))}, and the deepest red ${percent(strongest)}). ` +
    `${data.topK ? "Blue: selected blocks. " : ""}Dark: not read.`;
}

function drawShares(step, rows) {
  const { texts, promptLength, imageKeys, spans } = step.sequence;
  const row = rows[state.layer];
  const facts = [`${quoted(texts[step.token])}, probability ${percent(step.probability)}`];
  if (step.rule) facts.push(`forced by the rule ${step.rule}`);
  if (data.topK) facts.push(`${rows[0].blocks.length} of ${step.offered} blocks selected`);
  byId("token").textContent = facts.join("; ");
  columns.forEach((column, layer) => {
    column.classList.toggle("chosen", layer === state.layer);
    rows[layer].kinds.forEach((share, kind) => (column.children[kind].style.height = `${100 * share}%`));
  });
  const item = (name, kind) =>
    html("li", {}, [html("span", { class: `kind-${kind}` }), `${name} ${percent(row.kinds[kind])}`]);
  byId("kinds").replaceChildren(...data.kinds.map(item));
  const read = row.keys.filter(({ key }) => !imageKeys.has(key));
  const named = ({ key, share }) => `${quoted(texts[key])}${key < promptLength ? " (prompt)" : ""} ${percent(share)}`;
  byId("texts").textContent = `Strongest text: ${read.map(named).join(", ")}`;
  for (const span of document.querySelectorAll(".read")) span.classList.remove("read");
  for (const { key } of read) spans.get(key)?.classList.add("read");
}

function show(changes) {
  if ("step" in changes && changes.step !== state.step) state.page = null;
  steps[state.step].span.setAttribute("aria-selected", false);
  Object.assign(state, changes);
  const step = steps[state.step];
  step.span.setAttribute("aria-selected", true);
  output.setAttribute("aria-activedescendant", step.span.id);
  output.classList.toggle("pinned", state.isPinned);
  byId("layer").value = state.layer;
  const rows = rowsOf(step);
  drawPages(step, rows);
  drawShares(step, rows);
}

function onKey(event) {
  const toStep = (step) => ({ step: Math.min(Math.max(step, 0), steps.length - 1) });
  const toLayer = (layer) => ({ layer: (layer + MEAN + 1) % (MEAN + 1) });
  const changes = {
    ArrowLeft: toStep(state.step - 1),
    ArrowRight: toStep(state.step + 1),
    Home: toStep(0),
    End: toStep(steps.length),
    ArrowUp: toLayer(state.layer - 1),
    ArrowDown: toLayer(state.layer + 1),
    Enter: { isPinned: !state.isPinned },
    Escape: { isPinned: false },
  }[event.key];
  const isForControl = event.target.matches("select, button") && event.key !== "Escape";
  if (!changes || isForControl || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  show(changes);
  steps[state.step].span.scrollIntoView({ block: "nearest" });
}

const output = byId("output");
for (const sequence of data.sequences) {
  const cells = sequence.pages.flatMap((page) => page.views.flatMap((view) => view.cells));
  sequence.imageKeys = new Set(cells.map((cell) => cell.key));
  sequence.spans = new Map();
  sequence.pages.forEach((page, index) => {
    page.button = html("button", { type: "button" });
    page.button.addEventListener("click", () => show({ page: index }));
  });
}
steps.forEach((step, index) => {
  const look = { id: `step-${index}`, role: "option", class: step.rule ? "forced" : "" };
  step.span = html("span", look);
  // A line break alone could not be pointed at.
  step.span.textContent = step.sequence.texts[step.token].replaceAll("\n", "↵\n");
  step.sequence.spans.set(step.token, step.span);
  // Not on entering, which also happens when the keyboard scrolls tokens under a resting pointer.
  step.span.addEventListener("mousemove", () => state.isPinned || state.step === index || show({ step: index }));
  step.span.addEventListener("click", () => show({ step: index, isPinned: !state.isPinned || state.step !== index }));
});
output.append(...data.sequences.map(({ spans }) => html("div", { role: "group" }, spans.values())));

const columns = Array.from({ length: MEAN + 1 }, (_, layer) => {
  const name = layer === MEAN ? "mean of all" : `${layer}`;
  const column = html("div", { title: name }, data.kinds.map((_, kind) => html("div", { class: `kind-${kind}` })));
  column.addEventListener("click", () => show({ layer }));
  byId("chart").append(column);
  byId("layer").append(html("option", { value: layer }, [name]));
  return column;
});
byId("layer").addEventListener("change", (event) => show({ layer: Number(event.target.value) }));
document.addEventListener("keydown", onKey);

document.title = byId("title").textContent = data.title;
const cutOff = data.incomplete.length ? `. Incomplete pages: ${data.incomplete.join(", ")}` : "";
byId("rule").textContent = `Attention: ${data.rule}${cutOff}`;
show({});
