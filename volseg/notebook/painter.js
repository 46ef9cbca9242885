// The painter's page. It keeps the view and draws the pictures that the kernel sends.
// Coordinates are voxels, with voxel i covering i to i + 1. Users' text is only ever set as text.

const SETTLE_MS = 120; // of stillness, before the overlay of a new view is asked for
const MOST_ZOOM = 32; // screen pixels a voxel

function make(tag, properties = {}, ...children) {
  const { attributes = {}, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const row = (...children) => make("div", { className: "row" }, ...children);
const button = (text, onclick, title = "") => make("button", { onclick, title }, text);
const input = (type, name, properties) =>
  make("input", { type, attributes: { "aria-label": name }, ...properties });
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// Sends one message at a time. A look or an overlay that is still waiting gives way to a newer one.
class Line {
  constructor(model, view, onIdle) {
    Object.assign(this, { model, view, onIdle, waiting: [], current: null });
  }

  send(action, details = {}) {
    if (action === "look" || action === "overlay") {
      this.waiting = this.waiting.filter((other) => ![action, "overlay"].includes(other.action));
    }
    this.waiting.push({ action, ...details });
    if (!this.current) this.next();
  }

  next() {
    this.current = this.waiting.shift() ?? null;
    if (this.current) {
      this.current.id = Math.random();
      this.model.send({ ...this.current, view: this.view() });
    }
    this.onIdle(!this.current);
  }
}

function render({ model, el }) {
  const { shape, size, stretch, widest, previewed } = model.get("scene");
  const [height, width] = shape.slice(2);
  const fitting = Math.max(width, height * stretch) / size;
  const loosest = Math.min(fitting, (widest * Math.min(stretch, 1)) / size);
  const view = {
    plane: [0, Math.floor(shape[1] / 2)],
    centre: [height / 2, width / 2],
    scale: Math.max(width, height) <= previewed ? fitting : 1, // voxels along x for each pixel
  };
  const layers = {};
  let tool = "Paint";
  let label = model.get("classes")[0].label;
  let unsent = []; // strokes that the kernel's picture does not show yet
  let drag = null;
  let pointer = null;
  let settling = null;
  let decoding = Promise.resolve();

  const canvas = make("canvas", { tabIndex: 0, attributes: { "aria-label": "Image" } });
  const density = window.devicePixelRatio || 1;
  canvas.width = canvas.height = Math.round(size * density);
  canvas.style.width = canvas.style.height = `${size}px`;
  // JupyterLab would take the keys and the right button for itself.
  Object.assign(canvas.dataset, { lmSuppressShortcuts: "true", jpSuppressContextMenu: "true" });

  const scales = () => [view.scale / stretch, view.scale];
  const spans = () => scales().map((s, i) => [-1, 1].map((e) => view.centre[i] + (e * s * size) / 2));
  const here = (plane) => plane.every((at, axis) => at === view.plane[axis]);
  const line = new Line(
    model,
    () => ({ plane: view.plane, spans: spans(), scale: Math.min(...scales()) }),
    (idle) => root.setAttribute("aria-busy", !idle || settling !== null),
  );

  function voxelAt(event) {
    const box = canvas.getBoundingClientRect();
    const shares = [(event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width];
    return spans().map(([low, high], axis) => low + shares[axis] * (high - low));
  }

  function draw() {
    const context = canvas.getContext("2d");
    const [[top], [left]] = spans();
    const [down, across] = scales().map((scale) => density / scale);
    context.reset();
    context.setTransform(across, 0, 0, down, -left * across, -top * down);
    context.imageSmoothingEnabled = false;
    const opacities = {
      image: 1,
      labels: opacity.value / 100,
      doubt: Number(doubt.checked),
      strokes: 1,
    };
    for (const [name, alpha] of Object.entries(opacities)) {
      const layer = layers[name];
      // The last slice's image stays until the next has come, so that scrolling does not flicker.
      if (!layer || (name !== "image" && !here(layer.corner.slice(0, 2)))) continue;
      const { bitmap, corner, stride } = layer;
      context.globalAlpha = alpha;
      context.drawImage(bitmap, corner[3], corner[2], bitmap.width * stride, bitmap.height * stride);
    }
    context.globalAlpha = 1;
    context.lineCap = context.lineJoin = "round";
    for (const stroke of unsent.filter(({ plane }) => here(plane))) {
      const colour = model.get("classes").find((each) => each.label === stroke.label)?.colour;
      context.strokeStyle = colour ? `rgb(${colour})` : "rgba(255, 255, 255, 0.6)";
      context.lineWidth = 2 * stroke.radius;
      context.beginPath();
      for (const [y, x] of [stroke.points[0], ...stroke.points]) context.lineTo(x + 0.5, y + 0.5);
      context.stroke();
    }
    if (pointer && tool !== "Pan") {
      Object.assign(context, { strokeStyle: "white", lineWidth: view.scale });
      context.beginPath();
      context.arc(pointer[1], pointer[0], radius(), 0, 2 * Math.PI);
      context.stroke();
    }
    const at = pointer ? `y ${Math.floor(pointer[0])}, x ${Math.floor(pointer[1])} · ` : "";
    position.textContent = `${at}${Math.round(100 / view.scale)}%`;
  }

  const radius = () => Math.max((brush.value * view.scale) / 2, 0.5);

  function moved() {
    view.centre = view.centre.map((at, axis) => clamp(at, 0, shape[axis + 2]));
    clearTimeout(settling);
    settling = setTimeout(() => {
      settling = null;
      line.send("overlay");
    }, SETTLE_MS);
    line.send("look");
    draw();
  }

  function zoom(factor, fixed = view.centre) {
    const scale = clamp(view.scale * factor, Math.min(1 / MOST_ZOOM, loosest), Math.max(loosest, 1));
    view.centre = view.centre.map((at, i) => fixed[i] + ((at - fixed[i]) * scale) / view.scale);
    view.scale = scale;
    moved();
  }

  function fit() {
    Object.assign(view, { scale: loosest, centre: [height / 2, width / 2] });
    moved();
  }

  function goTo(axis, at) {
    view.plane = view.plane.with(axis, clamp(Math.round(at) || 0, 0, shape[axis] - 1));
    for (const field of sliders[axis].querySelectorAll("input")) field.value = view.plane[axis];
    moved();
  }

  function pick(name) {
    tool = name;
    for (const each of tools) each.setAttribute("aria-pressed", each.textContent === name);
    canvas.style.cursor = name === "Pan" ? "grab" : "";
  }

  function choose(chosen) {
    label = chosen;
    pick("Paint");
    listClasses();
  }

  function listClasses() {
    const rows = model.get("classes").map((each, index) => {
      const swatch = make("span", { className: "swatch" }, String(each.label));
      swatch.style.background = `rgb(${each.colour})`;
      const rename = ({ target }) => {
        const classes = model.get("classes");
        model.set("classes", classes.with(index, { ...classes[index], name: target.value }));
        model.save_changes();
      };
      const radio = { checked: each.label === label, onchange: () => choose(each.label) };
      const text = { value: each.name, placeholder: "name", oninput: rename };
      return row(
        make("label", { className: "row" }, input("radio", `Class ${each.label}`, radio), swatch),
        input("text", `Name of class ${each.label}`, text),
      );
    });
    classList.replaceChildren(...rows);
  }

  canvas.onpointerdown = (event) => {
    canvas.focus({ preventScroll: true });
    canvas.setPointerCapture(event.pointerId);
    if (tool === "Pan" || event.button !== 0 || event.shiftKey) {
      drag = { grip: voxelAt(event) };
    } else {
      drag = { plane: view.plane, points: [], radius: radius(), label: tool === "Paint" ? label : 0 };
      unsent.push(drag);
    }
    canvas.onpointermove(event);
  };
  canvas.onpointermove = (event) => {
    pointer = voxelAt(event);
    if (drag?.grip) {
      view.centre = view.centre.map((at, axis) => at + drag.grip[axis] - pointer[axis]);
      return moved();
    }
    drag?.points.push(pointer.map((at) => at - 0.5));
    draw();
  };
  canvas.onpointerup = canvas.onpointercancel = () => {
    if (drag?.points) line.send("stroke", drag);
    drag = null;
  };
  canvas.onpointerleave = () => {
    pointer = null;
    draw();
  };
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onwheel = (event) => {
    event.preventDefault();
    const turn = Math.sign(event.deltaY || event.deltaX);
    if (event.shiftKey) goTo(1, view.plane[1] + turn);
    else zoom(2 ** (turn / 4), voxelAt(event));
  };
  canvas.onkeydown = (event) => {
    const numbered = model.get("classes")[event.key - 1];
    const action = {
      ArrowUp: () => goTo(1, view.plane[1] - 1),
      ArrowDown: () => goTo(1, view.plane[1] + 1),
      b: () => pick("Paint"),
      e: () => pick("Erase"),
      z: () => line.send("undo"),
    }[event.key];
    if (!action && !numbered) return;
    event.preventDefault();
    event.stopPropagation();
    if (action) action();
    else choose(numbered.label);
  };

  const sliders = ["Time", "Slice"].map((name, axis) => {
    const go = ({ target }) => goTo(axis, target.value);
    const range = { min: 0, max: shape[axis] - 1, value: view.plane[axis] };
    const slider = row(
      make("span", {}, name),
      input("range", name, { ...range, oninput: go }),
      input("number", `${name} number`, { ...range, onchange: go }),
    );
    slider.hidden = shape[axis] === 1;
    return slider;
  });
  const tools = ["Paint", "Erase", "Pan"].map((name) => button(name, () => pick(name)));
  const brush = input("range", "Brush", { min: 1, max: 40, value: 5 });
  const opacity = input("range", "Overlay", { min: 0, max: 100, value: 35, oninput: draw });
  const doubt = input("checkbox", "Uncertainty", { onchange: draw });
  const overwrite = input("checkbox", "Replace existing files");
  const position = make("span");
  const classList = make("div", { className: "column classes" });
  const lines = Object.fromEntries(
    ["status", "notice"].map((name) => [
      name,
      make("div", { className: name, attributes: { role: "status" } }),
    ]),
  );
  const writer = (action, text, name, value) => {
    const path = input("text", name, { value });
    const write = () => line.send(action, { path: path.value, overwrite: overwrite.checked });
    return row(path, button(text, write));
  };
  const root = make(
    "div",
    { className: "volseg-painter" },
    make(
      "div",
      { className: "column" },
      canvas,
      ...sliders,
      row(
        button("Zoom in", () => zoom(1 / 2)),
        button("Zoom out", () => zoom(2)),
        button("Fit", fit),
        position,
      ),
    ),
    make(
      "div",
      { className: "column panel" },
      row(...tools, button("Undo", () => line.send("undo"))),
      row(make("span", {}, "Brush"), brush),
      classList,
      row(button("Add class", () => line.send("add"))),
      make("div", { className: "row gap" }, make("span", {}, "Overlay"), opacity),
      make("label", { className: "row" }, doubt, "Uncertainty"),
      lines.status,
      make("div", { className: "gap" }),
      writer("save", "Save strokes", "File of strokes", "strokes.json"),
      writer("run", "Run on all", "Output", "labels.ome.zarr"),
      make("label", { className: "row" }, overwrite, "Replace existing files"),
      lines.notice,
    ),
  );

  async function receive(message, buffers) {
    for (const [index, name] of (message.layers ?? []).entries()) {
      const png = new Blob([buffers[index]], { type: "image/png" });
      const bitmap = png.size && (await createImageBitmap(png));
      layers[name]?.bitmap.close();
      layers[name] = bitmap && { bitmap, corner: message.corner, stride: message.stride };
      layers[name] ||= null;
    }
    if (message.done === line.current?.id && message.done !== undefined) {
      unsent = unsent.filter((stroke) => stroke.points !== line.current.points);
      line.next();
    }
    draw();
  }

  // Pictures take a while to decode, and must still be shown in the order in which they came.
  model.on("msg:custom", (message, buffers) => {
    decoding = decoding.then(() => receive(message, buffers)).catch(console.error);
  });
  model.on("change:classes", () => {
    if (!classList.contains(document.activeElement)) listClasses();
  });
  for (const [name, element] of Object.entries(lines)) {
    const show = () => (element.textContent = model.get(name));
    model.on(`change:${name}`, show);
    show();
  }
  el.append(root);
  choose(label);
  moved();
  return () => clearTimeout(settling);
}

export default { render };
