// Draws the charts that packing.py writes. All text goes through fillText, so it stays text.

const INK = "#222", FAINT = "#777";
const page = JSON.parse(document.getElementById("charts").textContent);
const numbers = await inflate(page.numbers);

async function inflate(text) {
  const raw = atob(text), bytes = new Uint8Array(raw.length);
  for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

// The codes along an array's last axis: every row, or those of one frame.
function rows({ offset, size, shape }, frame) {
  const Codes = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[size];
  const length = shape.at(-1);
  const count = shape.slice(frame === undefined ? 0 : 1, -1).reduce((a, b) => a * b, 1);
  const start = offset + (frame ?? 0) * count * length * size;
  return Array.from({ length: count }, (_, row) => new Codes(numbers, start + row * length * size, length));
}

// An axis on the canvas, between pixels `from` and `to`, showing all of itself or only `range`.
function scale(axis, from, to, range) {
  const [low, high] = range ?? [axis.low, axis.high];
  const pixel = (value) => from + ((value - low) / (high - low)) * (to - from);
  const value = (at) => low + ((at - from) / (to - from)) * (high - low);
  const pixels = (array, frame) => {
    const missing = 256 ** array.size - 1, span = axis.high - axis.low;
    const first = pixel(axis.low - span), step = (pixel(axis.high + span) - first) / (missing - 1);
    return rows(array, frame).map((codes) => {
      const places = new Float64Array(codes.length);
      for (let i = 0; i < codes.length; i++) places[i] = codes[i] === missing ? NaN : first + codes[i] * step;
      return places;
    });
  };
  return { axis, low, high, length: Math.abs(to - from), pixel, value, pixels };
}

function scales({ box, x, y }, zoom) {
  return [scale(x, box.left, box.left + box.width, x.time ? zoom : null), scale(y, box.top + box.height, box.top)];
}

function numeral(value, step) {
  if (Math.abs(value) < step / 1e3) return "0";
  const power = Math.floor(Math.log10(Math.abs(value)) + 1e-9);
  const decimals = -Math.floor(Math.log10(step) + 1e-9);
  const text = power > 4 || (power < -2 && decimals > 4)
    ? value.toExponential(Math.min(Math.max(power + decimals, 0), 15)).replace(/\.?0*e\+?/, "e")
    : value.toFixed(Math.min(Math.max(decimals, 0), 15));
  return text.replaceAll("-", "−");
}

// About `count` round values, and two at least, with their text.
function roundValues(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, 1.3 * least), unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((k) => k * unit >= rough * 0.75) ?? 10);
  const first = Math.ceil(low / step - 1e-9), length = Math.floor(high / step + 1e-9) - first + 1;
  if (length < 2 && count < 8) return roundValues(low, high, 1.4 * count, least);
  return Array.from({ length }, (_, k) => [(first + k) * step, numeral((first + k) * step, step)]);
}

function ticks({ axis, low, high, length }, spacing, fewest = 3.5) {
  if (axis.names) return axis.names;
  const count = Math.max(length / spacing, fewest);
  if (!axis.log) return roundValues(low, high, count);
  if (high - low >= 2) return roundValues(low, high, count, 1).map(([k]) => [k, numeral(10 ** k, 10 ** k)]);
  if (high - low < 0.8) return roundValues(10 ** low, 10 ** high, count).map(([v, text]) => [Math.log10(v), text]);
  return [0, 1, 2]
    .flatMap((k) => [1, 3].map((digit) => digit * 10 ** (Math.floor(low) + k)))
    .map((v) => [Math.log10(v), numeral(v, v)])
    .filter(([at]) => low <= at && at <= high);
}

function write(c, text, x, y, { align = "center", size = 11, weight = 400, turn = 0, room } = {}) {
  c.save();
  c.translate(x, y);
  c.rotate(turn);
  Object.assign(c, { font: `${weight} ${size}px system-ui, sans-serif`, fillStyle: INK, textAlign: align, textBaseline: "middle" });
  c.fillText(text, 0, 0, room);
  const { width } = c.measureText(text);
  c.restore();
  return width;
}

function drawAxes(c, { box, title, image }, x, y) {
  const { left, top, width, height } = box, foot = top + height;
  const lines = new Path2D(image?.disc ? "" : `M${left} ${top}V${foot}H${left + width}`);
  let across = ticks(x, 72);
  const longest = Math.max(0, ...across.map(([, text]) => text.length));
  if (longest > 6 || 8 * longest * across.length > width) across = ticks(x, 12 * longest, 2);
  for (const [at, text] of across) {
    if (!(x.axis.bare && image?.disc)) lines.addPath(new Path2D(`M${x.pixel(at)} ${foot}v4`));
    if (!x.axis.bare) write(c, text, x.pixel(at), foot + 13);
  }
  for (const [at, text] of y.axis.bare ? [] : ticks(y, 42)) {
    lines.addPath(new Path2D(`M${left} ${y.pixel(at)}h-4`));
    write(c, text, left - 7, y.pixel(at), { align: "right", room: y.axis.names ? 112 : 44 });
  }
  Object.assign(c, { strokeStyle: FAINT, lineWidth: 1 }).stroke(lines);
  if (!x.axis.bare) write(c, x.axis.label, left + width / 2, foot + 31, { size: 12.5, room: width });
  if (!y.axis.bare) write(c, y.axis.label, left - 59, top + height / 2, { size: 12.5, turn: -Math.PI / 2, room: height + 10 });
  write(c, title, left, top - 13, { align: "left", size: 13, weight: 600, room: width + 10 });
}

function gradient(c, name, ...ends) {
  const fill = c.createLinearGradient(...ends), stops = page.palettes[name].split(" ");
  stops.forEach((colour, k) => fill.addColorStop(k / (stops.length - 1), colour));
  return fill;
}

// A pixel for each of an image's 255 codes, and grey for NaN.
const palettes = Object.fromEntries(Object.keys(page.palettes).map((name) => {
  const c = new OffscreenCanvas(256, 1).getContext("2d");
  Object.assign(c, { fillStyle: gradient(c, name, 0, 0, 255, 0) }).fillRect(0, 0, 255, 1);
  Object.assign(c, { fillStyle: "#bbb" }).fillRect(255, 0, 1, 1);
  return [name, new Uint32Array(c.getImageData(0, 0, 256, 1).data.buffer)];
}));

function drawImage(c, { image, box }, x, frame) {
  const cells = rows(image.values, image.values.shape.length > 2 ? frame : undefined).reverse();
  const picture = new ImageData(cells[0].length, cells.length), colours = palettes[image.palette];
  const pixels = new Uint32Array(picture.data.buffer);
  cells.forEach((row, j) => row.forEach((code, i) => (pixels[j * row.length + i] = colours[code])));
  const source = new OffscreenCanvas(picture.width, picture.height);
  source.getContext("2d").putImageData(picture, 0, 0);
  if (image.disc) {
    c.beginPath();
    c.arc(box.left + box.width / 2, box.top + box.height / 2, box.width / 2, 0, 2 * Math.PI);
    c.clip();
  }
  Object.assign(c, { imageSmoothingEnabled: image.disc, imageSmoothingQuality: "high" });
  const from = x.pixel(x.axis.low);
  c.drawImage(source, from, box.top, x.pixel(x.axis.high) - from, box.height);
}

function drawColourBar(c, { image, box }) {
  const left = box.left + box.width + 10, foot = box.top + box.height, [low, high] = image.limits;
  Object.assign(c, { fillStyle: gradient(c, image.palette, 0, foot, 0, box.top) }).fillRect(left, box.top, 10, box.height);
  const bar = scale({ low, high }, foot, box.top);
  for (const [at, text] of ticks(bar, 46)) write(c, text, left + 14, bar.pixel(at), { align: "left", room: 36 });
  write(c, image.label, left + 56, box.top + box.height / 2, { size: 12.5, turn: -Math.PI / 2, room: box.height + 10 });
}

// The unbroken runs of a curve. Points that share a pixel's width shrink to their `ends`.
function runs(xs, ys, box, crowded, ends = (low, high) => [low, high]) {
  const found = [[]];
  for (let i = 0; i < xs.length; i++) {
    if (crowded && (xs[i + 1] < box.left || xs[i - 1] > box.left + box.width)) continue;
    const at = xs[i];
    let low = ys[i], high = low;
    if (Number.isNaN(at + low)) {
      if (found.at(-1).length) found.push([]);
      continue;
    }
    while (crowded && xs[i + 1] - at < 1 && !Number.isNaN(ys[i + 1])) {
      low = Math.min(low, ys[++i]);
      high = Math.max(high, ys[i]);
    }
    for (const end of low === high ? [low] : ends(low, high)) found.at(-1).push([at, end]);
  }
  return found.filter((run) => run.length);
}

function trace(c, points) {
  c.beginPath();
  for (const [x, y] of points) c.lineTo(x, y);
  if (points.length < 2) c.arc(...points[0], c.lineWidth / 2, 0, 2 * Math.PI); // A lone point shows.
}

const painters = {
  line(c, xs, ys, { box, crowded }) {
    for (const row of ys) for (const run of runs(xs, row, box, crowded)) trace(c, run), c.stroke();
  },
  band(c, xs, [lower, upper], { box, crowded }) {
    const paired = (row, other) => row.map((y, i) => y + 0 * other[i]);
    const feet = runs(xs, paired(lower, upper), box, crowded, (_, high) => [high]);
    runs(xs, paired(upper, lower), box, crowded, (low) => [low]).forEach((run, k) => {
      trace(c, [...run, ...feet[k].reverse()]);
      run.length > 1 ? c.fill() : Object.assign(c, { lineWidth: xs.length > 1 ? 1.5 : 12 }).stroke();
    });
  },
  dots(c, xs, ys, { box, size }) {
    for (const row of ys) {
      for (let i = 0; i < xs.length; i++) {
        if (!(xs[i] >= box.left && xs[i] <= box.left + box.width)) continue;
        if (size < 3) c.fillRect(xs[i] - size / 2, row[i] - size / 2, size, size);
        else c.beginPath(), c.arc(xs[i], row[i], size / 2, 0, 2 * Math.PI), c.fill();
      }
    }
  },
  spans(c, xs, _, { box }) {
    // One time in thousands is narrower than a pixel, and shows by its solid head.
    for (const [alpha, height] of [[c.globalAlpha, box.height], [1, 3]]) {
      c.globalAlpha = alpha;
      c.beginPath();
      for (let i = 0; i < xs.length; i += 2) c.rect(xs[i], box.top, Math.max(xs[i + 1] - xs[i], 2), height);
      c.fill();
    }
  },
  rule(c, _, [ys], { box }) {
    for (const y of ys) trace(c, [[box.left, y], [box.left + box.width, y]]), c.stroke();
  },
};

function paint(c, mark, xs, ys, place) {
  c.save();
  Object.assign(c, { strokeStyle: mark.colour, fillStyle: mark.colour, globalAlpha: mark.alpha, lineWidth: mark.size, lineJoin: "bevel" });
  c.setLineDash(mark.dashed ? [5, 4] : []);
  painters[mark.kind](c, xs, ys, { size: mark.size, ...place });
  c.restore();
}

function drawKey(c, { key, keyCorner }) {
  c.save();
  c.translate(...keyCorner);
  let left = 0;
  for (const mark of key) {
    const solid = { ...mark, alpha: Math.max(mark.alpha, mark.kind === "dots" ? 0.9 : 0.3) };
    const box = { left, top: 9, width: 20, height: 12 };
    if (mark.kind === "dots") paint(c, solid, [left + 10], [[15]], { box, size: 6 });
    else paint(c, { ...solid, size: Math.min(mark.size, 8) }, [left, left + 20], mark.kind === "band" ? [[21, 21], [9, 9]] : [[15, 15]], { box });
    left += 46 + write(c, mark.label, left + 26, 15, { align: "left", size: 12.5 });
  }
  c.restore();
}

function drawChart(canvas, chart, frame, zoom) {
  const density = Math.max(devicePixelRatio, 1), c = canvas.getContext("2d");
  Object.assign(canvas, { width: chart.width * density, height: chart.height * density });
  c.scale(density, density);
  drawKey(c, chart);
  for (const panel of chart.panels) {
    const { box } = panel, [x, y] = scales(panel, zoom);
    c.save();
    c.beginPath();
    c.rect(box.left, box.top, box.width, box.height);
    c.clip();
    if (panel.image) drawImage(c, panel, x, frame);
    for (const mark of panel.marks) {
      const xs = x.pixels(mark.x, mark.moving === "xy" ? frame : undefined)[0];
      const ys = y.pixels(mark.y, mark.moving ? frame : undefined);
      paint(c, mark, xs, ys, { box, crowded: panel.x.time && xs.length > box.width && !xs.some(Number.isNaN) });
    }
    c.restore();
    drawAxes(c, panel, x, y);
    if (panel.image?.label) drawColourBar(c, panel);
  }
}
