// Draws the report from the JSON that html.cpp writes. Names reach the page only as text nodes and canvas text.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const INK = "#1c2430", SOFT = "#66707f", LINE = "#dde2ea", FONT = "11px Inter, system-ui, sans-serif";
const COLORS = {
  forward: "#3f76d9", backward: "#2c9f85", "forward and backward": "#2f8cb3", "weight gradients": "#8cc063", update: "#8b69cf",
  matmul: "#4a5a75", attention: "#7f93b5", kernel: "#b4c0d4", collective: "#e8923a", transfer: "#d9556b",
};

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit + 1 < units.length; ++unit) value /= base;
  return `${Number(value.toPrecision(value >= 1000 ? 4 : 3))} ${units[unit]}`;
}
const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const time = (seconds) => scaled(seconds * 1e6, 1000, ["µs", "ms", "s"]);
const rate = (value) => scaled(value, 1000, ["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s"]);
const percent = (share) => `${Math.round(100 * share)}%`;
const clip = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
const devicesOf = (item) => (/^\d+$/.test(item.devices) ? "device " : "devices ") + item.devices;
const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item)), 0);

function add(parent, tag, text = "", attributes = {}) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

function legend(id, entries) {
  for (const [name, color] of entries) {
    const entry = add(byId(id), "span");
    add(entry, "i").style.background = color;
    entry.append(name);
  }
}

function surface(canvas, height) {
  const width = canvas.clientWidth, ratio = devicePixelRatio;
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * ratio, height * ratio];
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  const box = (color, ...place) => { pen.fillStyle = color; pen.fillRect(...place); };
  const write = (color, align, ...text) => { pen.fillStyle = color; pen.textAlign = align; pen.fillText(...text); };
  return { width, box, write };
}

function explain(canvas, describe) {
  const tip = byId("tip");
  canvas.addEventListener("pointermove", (event) => {
    tip.textContent = describe(event.offsetX, event.offsetY) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${event.clientY + 16}px`;
  });
  canvas.addEventListener("pointerleave", () => { tip.hidden = true; });
}

/** Round numbers from `low` to `high`, about `count` of them. */
function ticks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const values = [];
  for (let index = Math.ceil(low / step); index * step <= high; ++index) values.push(index * step);
  return values;
}

const measuredSeconds = largest(data.measured, (device) => largest(device.events, (event) => event[5]));

function showHeader() {
  document.title = `${data.model}: Plait plan`;
  byId("title").textContent = data.model;
  byId("subtitle").textContent = `${data.entry} · ${data.strategy} · predicted for ${data.cluster}`;
  const busy = data.classes.reduce((sum, kind) => sum + kind.compute * kind.count, 0) / data.devices / data.seconds;
  const figures = [
    ["predicted step", time(data.seconds)], ...(measuredSeconds ? [["measured step", time(measuredSeconds)]] : []),
    ["computing", percent(busy)], ["a device", rate((data.modelFlops || data.flops) / data.devices / data.seconds)],
    ...(data.tokens ? [["tokens a second", scaled(data.tokens / data.seconds, 1000, ["", "k", "M", "G"])]] : []),
    ...(data.modelFlops && data.peakFlops ? [["of the peak rate", percent(data.modelFlops / data.seconds / data.peakFlops)]] : []),
    ["peak memory", bytes(largest(data.classes, (kind) => kind.peak))],
  ];
  for (const [name, value] of figures) {
    const figure = add(byId("figures"), "div");
    add(figure, "dt", name);
    add(figure, "dd", value);
  }
  for (const finding of data.findings) add(byId("findings"), "li", finding);
}

function showPlacement() {
  const svg = byId("placement"), width = 152, pitch = width + 84, grid = 34;
  const links = new Map();
  for (const transfer of data.transfers) {
    const key = `${transfer.from} ${transfer.to}`;
    if (!links.has(key)) links.set(key, { ...transfer, bytes: 0, labels: [] });
    links.get(key).bytes += transfer.bytes;
    links.get(key).labels.push(transfer.label);
  }
  // Between distant groups, the scalars of the gradient norm would only hide the picture.
  const shown = [...links.values()].filter((link) => Math.abs(link.from - link.to) === 1 || link.bytes > 8 * data.devices);
  const margin = shown.some((link) => Math.abs(link.from - link.to) > 1) ? 30 : 2;
  const height = 58 + grid + 16 * largest(data.groups, (group) => group.layers.length);
  const whole = data.groups.length * pitch - (pitch - width) + 4;
  svg.setAttribute("viewBox", `0 0 ${whole} ${height + 2 * margin}`);
  Object.assign(svg.style, { maxWidth: `${whole}px`, minWidth: `${0.65 * whole}px` });
  data.groups.forEach((group, index) => {
    const card = add(svg, "g", "", { transform: `translate(${2 + index * pitch} ${margin})` });
    add(card, "title", [devicesOf(group), ...group.layers].join("\n"));
    add(card, "rect", "", { width, height, rx: 8, fill: "#f6f8fc", stroke: LINE });
    add(card, "text", clip(devicesOf(group), 20), { x: 10, y: 19, "font-weight": 600, fill: INK });
    const context = group.contextShards > 1 ? ` × ${group.contextShards} cp` : "";
    add(card, "text", `${group.replicas / group.contextShards}${context} × ${group.shards}`, { x: width - 10, y: 40, "text-anchor": "end", fill: SOFT });
    if (group.expertShards > 1) add(card, "text", `${group.expertShards} ep`, { x: width - 10, y: 19, "text-anchor": "end", fill: SOFT });
    const rows = Math.min(group.replicas, 8), columns = Math.min(group.shards, 16), cell = Math.min(12, grid / rows, 84 / columns);
    for (let device = 0; device < rows * columns; ++device) {
      const place = { x: 10 + cell * (device % columns), y: 29 + cell * Math.floor(device / columns) };
      add(card, "rect", "", { ...place, width: cell * 0.8, height: cell * 0.8, rx: 1, fill: COLORS.forward });
    }
    group.layers.forEach((line, row) => add(card, "text", clip(line, 21), { x: 10, y: 46 + grid + 16 * row, fill: INK }));
  });
  for (const link of shown) {
    const onward = link.to > link.from, sign = onward ? 1 : -1, color = onward ? COLORS.forward : COLORS.backward;
    const middle = (index) => 2 + index * pitch + width / 2;
    const arrow = add(svg, "g", "", { fill: color });
    add(arrow, "title", link.labels.join("\n"));
    let y = margin + height / 2 - 14 * sign, end = middle(link.to) - (sign * width) / 2;
    let path = `M${middle(link.from) + (sign * width) / 2} ${y}H${end - 6 * sign}`, head = `M${end} ${y}l${-8 * sign} -4v8z`;
    if (Math.abs(link.from - link.to) > 1) {
      const edge = onward ? margin : margin + height;
      [y, end] = [edge - 13 * sign, middle(link.to)];
      [path, head] = [`M${middle(link.from)} ${edge}V${y}H${end}V${edge - 6 * sign}`, `M${end} ${edge}l-4 ${-8 * sign}h8z`];
    }
    add(arrow, "path", "", { d: path, fill: "none", stroke: color, "stroke-width": 1.5 });
    add(arrow, "path", "", { d: head });
    add(arrow, "text", bytes(link.bytes), { x: (middle(link.from) + middle(link.to)) / 2, y: y + (onward ? -5 : 14), "text-anchor": "middle" });
  }
}

function showTimeline() {
  const canvas = byId("timeline"), left = 132, whole = Math.max(data.seconds, measuredSeconds) || 1e-6;
  const order = ["fragments", "compute", "side", "shard", "replica", "transfer"];
  const tracks = [...data.classes, ...data.measured], lanes = [], captions = [];
  let height = 22;
  for (const track of tracks) {
    const note = "idle" in track ? `${percent(track.idle / data.seconds)} idle` : "measured";
    captions.push({ y: height, name: clip(devicesOf(track), 20), note });
    const top = height;
    for (const name of order) {
      const events = track.events.filter((event) => data.words[event[0]] === name);
      if (events.length === 0) continue;
      const size = name === "fragments" || (name === "compute" && note === "measured") ? 18 : name === "compute" ? 9 : 5;
      lanes.push({ events, y: height, size, numbered: name === "fragments" && data.microbatches > 1 });
      height += size + 1;
    }
    height = Math.max(height, top + 28) + 8;
  }
  const kinds = new Set(lanes.flatMap((lane) => lane.events.map((event) => data.words[event[1]])));
  legend("timeline-legend", Object.entries(COLORS).filter(([kind]) => kinds.has(kind)));

  let from = 0, span = whole;
  const perPixel = () => span / (canvas.clientWidth - left);
  const draw = () => {
    const { width, box, write } = surface(canvas, height), scale = 1 / perPixel();
    for (const tick of ticks(from, from + span, 8)) {
      const x = left + (tick - from) * scale;
      box("#edf0f5", x, 16, 1, height);
      write(SOFT, x > width - 30 ? "right" : "center", span > whole / 50 ? time(tick) : `${Number((tick * 1e3).toPrecision(8))} ms`, x, 8);
    }
    for (const lane of lanes) {
      for (const [, kind, , microbatch, start, end] of lane.events) {
        if (end < from || start > from + span) continue;
        const x = left + Math.max(0, start - from) * scale, size = left + Math.min(span, end - from) * scale - x;
        box(COLORS[data.words[kind]] ?? COLORS.kernel, x, lane.y, size > 4 ? size - 1 : Math.max(size, 0.35), lane.size);
        if (lane.numbered && size > 15 && data.words[kind] !== "update") write("white", "center", microbatch, x + size / 2, lane.y + 10);
      }
    }
    for (const { y, name, note } of captions) {
      write(INK, "left", name, 0, y + 8);
      write(SOFT, "left", note, 0, y + 22);
    }
    canvas.dataset.span = span;
  };
  const move = (start) => { from = Math.min(Math.max(start, 0), whole - span); draw(); };
  const zoom = (factor, share = 0.5) => {
    const anchor = from + span * share;
    span = Math.min(whole, Math.max(span * factor, 1e-6));
    move(anchor - span * share);
  };
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-reset").onclick = () => zoom(Infinity);
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), Math.max(0, event.offsetX - left) / (canvas.clientWidth - left));
  }, { passive: false });
  canvas.addEventListener("pointermove", (event) => { if (event.buttons) move(from - event.movementX * perPixel()); });
  explain(canvas, (x, y) => {
    const at = from + (x - left) * perPixel(), lane = lanes.find((each) => y >= each.y && y <= each.y + each.size);
    const near = (slack) => lane?.events.find((event) => event[4] - slack <= at && at <= event[5] + slack);
    const event = x >= left && (near(0) ?? near(2 * perPixel()));
    if (!event) return null;
    const [stream, kind, name, microbatch, start, end, size, flops] = event;
    const facts = [time(end - start), ...(flops ? [rate(flops / (end - start))] : size ? [bytes(size)] : [])];
    return `${data.words[name]}\n${data.words[kind]} · ${data.words[stream]} · micro-batch ${microbatch}\n${facts.join(" · ")}`;
  });
  return draw;
}

function showMemory() {
  const canvas = byId("memory"), choice = byId("memory-class"), left = 62, top = 8, height = 290, floor = height - 20;
  const kinds = [["parameters", "#4a5a75"], ["optimizer", COLORS.update], ["inputs", COLORS.collective],
                 ["gradients", COLORS.backward], ["activations", "#8fb2ee"]];
  legend("memory-legend", kinds);
  data.classes.forEach((kind, index) => add(choice, "option", clip(devicesOf(kind), 40), { value: index }));
  choice.value = data.classes.findIndex((kind) => kind.peak === largest(data.classes, (each) => each.peak));
  const held = (name, point) => { const value = data.classes[choice.value][name]; return value[point] ?? value; };
  const points = data.classes[0].activations.length;
  const draw = () => {
    const { width, box, write } = surface(canvas, height), { peak } = data.classes[choice.value];
    const ceiling = 1.1 * Math.max(peak, 1), scale = (floor - top) / ceiling, unit = 1024 ** Math.floor(Math.log(ceiling) / Math.log(1024));
    const edge = (point) => Math.round(left + ((width - left) * point) / points);
    for (const tick of ticks(0, ceiling / unit, 5)) {
      box("#edf0f5", left, floor - tick * unit * scale, width, 1);
      write(SOFT, "right", bytes(tick * unit), left - 8, floor - tick * unit * scale);
    }
    for (let point = 0; point < points; ++point) {
      let y = floor;
      for (const [name, color] of kinds) box(color, edge(point), (y -= held(name, point) * scale), edge(point + 1) - edge(point), held(name, point) * scale);
    }
    box(peak > data.capacity ? COLORS.transfer : INK, left, floor - peak * scale, width, 1);
    write(INK, "right", `allocated ${bytes(peak)} of ${bytes(data.capacity)}`, width, floor - peak * scale - 9);
    for (const tick of ticks(0, data.seconds * 0.97, 6)) write(SOFT, "center", time(tick), left + ((width - left) * tick) / data.seconds, floor + 12);
  };
  choice.onchange = draw;
  explain(canvas, (x) => {
    const point = Math.floor(((x - left) / (canvas.clientWidth - left)) * points);
    return point < 0 || point >= points ? null : kinds.map(([name]) => `${name} ${bytes(held(name, point))}`).reverse().join("\n");
  });
  return draw;
}

function showTraffic() {
  const canvas = byId("traffic"), margin = 30, size = 260;
  const block = 2 ** Math.ceil(Math.log2(Math.max(1, data.devices / 64))), count = Math.ceil(data.devices / block), cell = size / count;
  const cells = new Map();
  for (const [from, to, sent] of data.between) {
    const key = Math.floor(from / block) * count + Math.floor(to / block);
    cells.set(key, (cells.get(key) ?? 0) + sent);
  }
  const most = largest([...cells.values()], (sent) => sent);
  const shade = (sent) => `rgb(217 108 20 / ${Math.max(0.12, 1 + Math.log10(sent / most) / 3)})`;
  if (most) legend("traffic-legend", [100, 10, 1].map((part) => [bytes(most / part), shade(most / part)]));
  add(byId("traffic-legend"), "span", !most ? "nothing is sent" : block > 1 ? `by ${block} devices` : "");
  const name = (index) => (block === 1 ? `device ${index}` : `devices ${index * block}-${Math.min(data.devices, (index + 1) * block) - 1}`);
  explain(canvas, (x, y) => {
    const [from, to] = [y, x].map((position) => Math.floor((position - margin) / cell));
    if (from < 0 || to < 0 || from >= count || to >= count) return null;
    return `${name(from)} to ${name(to)}\n${bytes(cells.get(from * count + to) ?? 0)} a step`;
  });
  return () => {
    const { box, write } = surface(canvas, size + margin), gap = cell > 8 ? 1 : 0;
    box("#f6f8fc", margin, margin, size, size);
    for (const [key, sent] of cells) box(shade(sent), margin + (key % count) * cell, margin + Math.floor(key / count) * cell, cell - gap, cell - gap);
    for (let index = 0; index < count; index += Math.ceil(count / 8)) {
      write(SOFT, "center", index * block, margin + (index + 0.5) * cell, margin - 9);
      write(SOFT, "right", index * block, margin - 5, margin + (index + 0.5) * cell);
    }
  };
}

function showCauses() {
  const most = 60, devices = (index) => data.groups[index].devices;
  const byBytes = (causes) => [...causes].sort((a, b) => b.bytes - a.bytes);
  const rows = [...byBytes(data.transfers), ...byBytes(data.collectives)].map((cause) => [
    cause.kind, cause.label, cause.from === cause.to ? devices(cause.from) : `${devices(cause.from)} → ${devices(cause.to)}`,
    cause.times, bytes(cause.bytes) + (cause.from === cause.to ? " each" : ""),
  ]);
  const fill = () => {
    const wanted = rows.filter((row) => row.join(" ").toLowerCase().includes(byId("filter").value.toLowerCase()));
    byId("causes").replaceChildren();
    for (const row of wanted.slice(0, most)) {
      const line = add(byId("causes"), "tr");
      row.forEach((value, column) => add(line, "td", value, column > 2 ? { class: "number" } : {}));
    }
    byId("more").textContent = wanted.length > most ? `${wanted.length - most} more; filter to see them.` : wanted.length ? "" : "Nothing.";
  };
  byId("filter").oninput = fill;
  fill();
}

showHeader();
showPlacement();
showCauses();
const charts = [showTimeline(), showMemory(), showTraffic()];
const drawCharts = () => charts.forEach((draw) => draw());
addEventListener("resize", drawCharts);
drawCharts();
document.body.dataset.drawn = "yes";
