
// The slider and play button, and the time axes: a click seeks, a drag zooms, a double click resets.

const FRAME_MS = 70, LEAST_DRAG = 5;
const views = [...document.querySelectorAll(".chart")].map((element, k) => ({ element, chart: page.charts[k] }));
const movie = views.find((view) => view.chart.frames);
const [button, slider, label] = document.querySelector(".player")?.children ?? [];
const timed = (view) => view.chart.panels.filter((panel) => panel.x.time);
let zoom = null, playing = null, pending = null, stale = [];

function draw(view) {
  drawChart(view.element.firstElementChild, view.chart, Number(slider?.value ?? 0), zoom);
}

// Figures on the screen come first, and the page stays alive between one and the next.
function redraw(changed) {
  const distance = ({ element }) => Math.abs(element.getBoundingClientRect().top - innerHeight / 4);
  clearTimeout(pending);
  delete document.body.dataset.drawn;
  stale = [...new Set([...stale, ...changed])].sort((a, b) => distance(a) - distance(b));
  const next = () => {
    draw(stale.shift());
    if (stale.length) pending = setTimeout(next);
    else document.body.dataset.drawn = "";
  };
  next();
}

function overlay(view, className) {
  return view.element.appendChild(Object.assign(document.createElement("div"), { className }));
}

function moveCursors() {
  for (const view of movie ? views : []) {
    view.cursors ??= timed(view).map(() => overlay(view, "cursor"));
    timed(view).forEach((panel, k) => {
      const { box } = panel, { width, height } = view.chart;
      const at = scales(panel, zoom)[0].pixel(movie.chart.frames.times[slider.value]);
      view.cursors[k].hidden = at < box.left || at > box.left + box.width;
      view.cursors[k].style.cssText = `left: ${(100 * at) / width}%; top: ${(100 * box.top) / height}%; height: ${(100 * box.height) / height}%`;
    });
  }
}

function seek(frame) {
  slider.value = frame;
  label.value = movie.chart.frames.labels[frame];
  draw(movie);
  moveCursors();
}

function seekTime(time) {
  const gaps = movie.chart.frames.times.map((at) => Math.abs(at - time));
  seek(gaps.indexOf(Math.min(...gaps)));
}

function toggle() {
  const next = () => seek((Number(slider.value) + 1) % movie.chart.frames.times.length);
  playing = playing ? clearInterval(playing) : setInterval(next, FRAME_MS);
  button.textContent = playing ? "Pause" : "Play";
}

function zoomTo(range) {
  zoom = range;
  redraw(views.filter((view) => timed(view).length));
  moveCursors();
}

function listen(view) {
  const { element, chart } = view;
  const place = (event) => [event.offsetX, event.offsetY].map((at) => (at * chart.width) / element.clientWidth);
  const under = ([x, y]) => timed(view).find(({ box }) => x >= box.left && x <= box.left + box.width && y >= box.top && y <= box.top + box.height);
  let drag = null;
  element.ondblclick = () => timed(view).length && zoomTo(null);
  element.onpointerdown = (event) => {
    const panel = under(place(event));
    if (!panel || event.button) return;
    drag = { panel, from: place(event)[0], shade: overlay(view, "selection") };
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => {
    element.style.cursor = drag || under(place(event)) ? "crosshair" : "";
    if (!drag) return;
    const [left, right] = [drag.from, place(event)[0]].map((at) => (100 * at) / chart.width).sort((a, b) => a - b);
    drag.shade.style.cssText = `left: ${left}%; width: ${right - left}%`;
  };
  element.onpointerup = (event) => {
    if (!drag) return;
    const x = scales(drag.panel, zoom)[0], ends = [drag.from, place(event)[0]].sort((a, b) => a - b);
    if (ends[1] - ends[0] > LEAST_DRAG) zoomTo(ends.map(x.value));
    else if (movie) seekTime(x.value(drag.from));
  };
  element.onlostpointercapture = () => {
    drag?.shade.remove();
    drag = null;
  };
}

views.forEach(listen);
redraw(views);
if (movie) {
  button.onclick = toggle;
  slider.oninput = () => seek(slider.value);
  seek(slider.value);
}
