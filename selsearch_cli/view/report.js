// Draws the chosen boxes over the gallery, and enlarges one picture at a time, with its masks.
// This file goes through Jinja, so two opening braces must never stand together.

const byId = id => document.getElementById(id);
const gallery = byId("gallery"), controls = byId("controls"), dialog = gallery.querySelector("dialog");
const steps = JSON.parse(gallery.dataset.steps), palette = gallery.dataset.palette.split(" ");
const CONFIDENCE_STEPS = 255, MOST_LISTED = 100, THICK_BOXES = 30, THICK_SIDE = 30;
const NO_LIMIT = { "min-confidence": 0, "max-overlap": 1, "max-area": 1 };

const pictures = [...gallery.querySelectorAll("figure")].map(figure => {
  const data = JSON.parse(figure.querySelector("script").textContent);
  const boxes = data.boxes.map(([x0, y0, x1, y1], rank) => ({
    x0, y0, x1, y1, rank, area: (x1 - x0) * (y1 - y0), mask: data.masks[rank],
    confidence: data.confidence && data.confidence[rank] / CONFIDENCE_STEPS,
    colour: palette[rank % palette.length],
  }));
  return { figure, boxes, area: data.area, side: data.side, svg: figure.querySelector("svg") };
});
let enlarged = null;  // a picture, with an svg of its own and the boxes that it shows

function selection() {
  const chosen = { ...NO_LIMIT, top: steps[byId("top").value] };
  for (const name in NO_LIMIT) chosen[name] = byId(name)?.valueAsNumber ?? NO_LIMIT[name];
  return chosen;
}

function overlap(a, b) {
  const width = Math.max(Math.min(a.x1, b.x1) - Math.max(a.x0, b.x0), 0);
  const height = Math.max(Math.min(a.y1, b.y1) - Math.max(a.y0, b.y0), 0);
  return width * height / (a.area + b.area - width * height);
}

// The rule of `Proposals.select`.
function select(picture, chosen) {
  const kept = [];
  for (const box of picture.boxes) {
    if (kept.length === chosen.top) break;
    if (box.confidence < chosen["min-confidence"] || box.area / picture.area > chosen["max-area"]) continue;
    if (kept.every(better => overlap(box, better) <= chosen["max-overlap"])) kept.push(box);
  }
  return kept;
}

function shape(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const key in attributes) element.setAttribute(key, attributes[key]);
  element.append(...children);
  return element;
}

const withMasks = () => Boolean(enlarged && byId("with-masks")?.checked);
const withBoxes = () => !enlarged || (byId("with-boxes")?.checked ?? true);
const hasMask = box => withMasks() && box.mask;
const fromCorner = box => `translate(${box.x0} ${box.y0})`;
const rectangle = (x, y, width, height) => `M${x} ${y}h${width}v${height}h${-width}z`;

function drawn(box) {
  const group = shape("g", { class: "box", color: box.colour, transform: fromCorner(box) });
  if (hasMask(box)) {
    // Large masks overlap, and their tints would add up to hide the picture.
    const { width, height } = enlarged.svg.viewBox.baseVal;
    const tint = Math.min(0.25, 0.015 * width * height / box.area);
    group.append(shape("path", { d: box.mask, "fill-opacity": tint }));
  }
  // A box that the page has no mask for must not vanish from the masks alone.
  if (withBoxes() || (withMasks() && !box.mask)) {
    group.append(shape("rect", { width: box.x1 - box.x0, height: box.y1 - box.y0 }));
  }
  return group;
}

function draw(picture, chosen) {
  const boxes = select(picture, chosen), layer = picture.svg.querySelector("g");
  const isThick = boxes.length <= THICK_BOXES && picture.side * layer.getScreenCTM().a >= THICK_SIDE;
  layer.style.setProperty("--line", isThick ? "2px" : "1px");
  layer.replaceChildren(...boxes.map(drawn).reverse());  // The best box lies on top.
  return boxes;
}

function update() {
  const chosen = selection();
  for (const output of controls.querySelectorAll("output")) {
    const name = output.htmlFor.value;
    output.value = chosen[name] === NO_LIMIT[name] ? "any" : chosen[name];
    byId(name).setAttribute("aria-valuetext", output.value);
  }
  const given = Object.keys(chosen).filter(name => chosen[name] !== NO_LIMIT[name]);
  byId("options").replaceChildren(...given.flatMap(name => [" ", element("span", `--${name} ${chosen[name]}`)]).slice(1));
  if (enlarged) {
    enlarged.shown = draw(enlarged, chosen);
    byId("list").replaceChildren(...enlarged.shown.slice(0, MOST_LISTED).map(listed));
    light(null);
  } else {
    for (const picture of pictures) draw(picture, chosen);
  }
}

function element(name, textContent) {
  return Object.assign(document.createElement(name), { textContent });
}

function listed(box) {
  const confidence = box.confidence === null ? "" : `: ${box.confidence.toFixed(2)}`;
  const button = element("button", box.rank + confidence);
  button.ariaLabel = about(box);
  button.style.borderColor = box.colour;
  button.onpointerenter = button.onfocus = button.onclick = () => light(box);
  button.onpointerleave = button.onblur = event => event.pointerType === "touch" || light(null);
  return button;
}

// Darkens all but one box's mask and says which box it is or, given null, undoes that.
function light(box) {
  if (!enlarged) return;  // Closing makes the pointer and the focus leave.
  const { svg, shown } = enlarged, layer = svg.querySelector("g");
  svg.querySelector(".spotlight")?.remove();
  layer.style.opacity = box ? 0.25 : 1;
  [...byId("list").children].forEach((button, i) => button.classList.toggle("lit", shown[i] === box));
  byId("status").textContent = box ? about(box) : aboutAll(shown);
  if (!box) return;
  const { x, y, width, height } = layer.parentNode.viewBox.baseVal;
  const all = rectangle(x - box.x0, y - box.y0, width, height);
  const hole = hasMask(box) ? box.mask : rectangle(0, 0, box.x1 - box.x0, box.y1 - box.y0);
  const shade = shape("path", { class: "shade", d: all + hole, transform: fromCorner(box) });
  layer.after(shape("g", { class: "spotlight" }, shade, drawn(box)));
}

function about(box) {
  const confidence = box.confidence === null ? "" : `, confidence ${box.confidence.toFixed(2)}`;
  return `Box ${box.rank}${confidence}: ${box.x1 - box.x0}×${box.y1 - box.y0} at ${box.x0}, ${box.y0}.`;
}

function aboutAll(boxes) {
  if (!boxes.length) return "No box passes the sliders.";
  const bare = withMasks() ? boxes.filter(box => !box.mask).length : 0;
  const count = boxes.length === 1 ? "1 box" : `${boxes.length} boxes`;
  return `${count}${bare ? `, ${bare} without a mask on this page` : ""}. Point at one to see it alone.`;
}

function smallestBoxUnder({ clientX, clientY }) {
  const toImage = enlarged.svg.querySelector("g").getScreenCTM().inverse();
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(toImage);
  const under = enlarged.shown.filter(box => box.x0 <= x && x < box.x1 && box.y0 <= y && y < box.y1);
  return under.sort((a, b) => a.area - b.area)[0] ?? null;
}

function enlarge(index) {
  const picture = pictures.at(index % pictures.length);
  enlarged = { ...picture, index: pictures.indexOf(picture), svg: picture.svg.cloneNode(true) };
  byId("stage").replaceChildren(enlarged.svg);
  byId("title").replaceChildren(...picture.figure.querySelector("figcaption").cloneNode(true).children);
  if (!dialog.open) {
    byId("bar").style.height = `${byId("bar").offsetHeight}px`;  // The page behind keeps its place.
    dialog.querySelector("aside").prepend(controls);
    dialog.showModal();
    byId("close").focus();
  }
  update();
}

pictures.forEach((picture, index) => picture.figure.querySelector("button").onclick = () => enlarge(index));
gallery.oninput = window.onresize = update;
byId("previous").onclick = () => enlarge(enlarged.index - 1);
byId("next").onclick = () => enlarge(enlarged.index + 1);
byId("close").onclick = () => dialog.close();
byId("stage").onpointermove = byId("stage").onclick = event => light(smallestBoxUnder(event));
byId("stage").onpointerleave = event => event.pointerType === "touch" || light(null);
dialog.onkeydown = event => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && event.target.type !== "range" && !event.altKey && !event.metaKey) {
    byId(step < 0 ? "previous" : "next").focus();  // A focused box of the list is about to go.
    enlarge(enlarged.index + step);
  }
};
dialog.onclose = () => {
  if (dialog.open) return;  // This event comes late, so the next picture may be open already.
  byId("bar").style.height = "";
  byId("bar").append(controls);
  enlarged.figure.querySelector("button").focus();
  enlarged = null;
  update();
};
update();
