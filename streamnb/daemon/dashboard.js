// Names and values come from the stream, so they only ever enter the page as text nodes.
const byId = (id) => document.getElementById(id);
const whole = (n) => n.toLocaleString("en", { maximumFractionDigits: 0 });
const brief = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
const MOST_ROWS = 12;

function html(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function svg(tag, attributes, text = "") {
  const element = document.createElementNS(byId("accuracy").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function ticks(low, high) {
  const rough = (high - low) / 6, unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const found = [];
  for (let n = Math.ceil(low / step - 1e-9); n * step <= high + step * 1e-9; n++) found.push(n * step || 0);
  return found;
}

function chart(target, { points, x, series, low, high, xText, yText, marks = [], empty }) {
  const { width, height } = target.getBoundingClientRect();
  if (points.length < 2) {
    return target.replaceChildren(svg("text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, empty));
  }
  const first = x(points[0]), last = x(points.at(-1));
  const across = (value) => 44 + ((value - first) / (last - first)) * (width - 62);
  const up = (value) => 8 + ((high - value) / (high - low)) * (height - 30);
  const line = (name) => points.map((point) => `${across(x(point))},${up(point[name])}`).join(" ");
  target.replaceChildren(
    ...ticks(low, high).flatMap((value) => [
      svg("line", { class: "grid", x1: across(first), x2: across(last), y1: up(value), y2: up(value) }),
      svg("text", { x: 38, y: up(value) + 4, "text-anchor": "end" }, yText(value)),
    ]),
    ...ticks(first, last).map((value) =>
      svg("text", { x: across(value), y: height - 4, "text-anchor": "middle" }, xText(value))),
    ...marks.filter((mark) => mark >= first && mark <= last).map((mark) =>
      svg("line", { class: "drift", x1: across(mark), x2: across(mark), y1: up(low), y2: up(high) })),
    ...series.map((name) => svg("polyline", { class: name, points: line(name) })),
  );
}

function table(target, rows, heading = []) {
  const row = (tag, cells) => html("tr", ...cells.map((cell) => html(tag, cell)));
  const body = rows.slice(0, MOST_ROWS).map((cells) => Object.assign(row("td", cells), { title: cells[0] }));
  if (rows.length > MOST_ROWS) body.push(row("th", [`${rows.length - MOST_ROWS} more`]));
  if (!rows.length) return target.replaceChildren(row("th", ["Nothing yet"]));
  target.replaceChildren(...(heading.length ? [row("th", heading)] : []), ...body);
}

function bars(target, shares) {
  const largest = Math.max(...shares.map(([, share]) => share));
  table(target, shares.map(([name, share]) => {
    const bar = Object.assign(html("div"), { className: "bar" });
    bar.style.width = `${(100 * share) / largest}%`;
    return [name, bar, percent(share)];
  }));
}

function showHealth({ status, problems, warnings }) {
  Object.assign(byId("health"), { className: status, textContent: status === "ok" ? "● Healthy" : "● Failing" });
  byId("notices").replaceChildren(...[...problems, ...warnings].map((text) => html("li", text)));
}

function show({ summary, rolling, curve, throughput, predicted, relies_on }) {
  byId("model").textContent = `${summary.model} model`;
  const figures = {
    "Events": whole(summary.rows),
    "Labelled": whole(summary.labelled),
    "Rejected": whole(summary.rejected),
    ...(summary.labels && { "Waiting for labels": whole(summary.labels.waiting) }),
    "Accuracy lately": percent(rolling.accuracy),
    "Log loss lately": rolling.log_loss?.toFixed(3) ?? "–",
    "Drifts": whole(summary.drift_count),
  };
  byId("figures").replaceChildren(
    ...Object.entries(figures).map(([name, value]) => html("div", html("dt", name), html("dd", value))));

  const series = ["majority", "no_change", "accuracy"];
  const lowest = Math.min(0.99, ...curve.flatMap((point) => series.map((name) => point[name])));
  chart(byId("accuracy"), {
    points: curve, x: (point) => point.row, series, low: Math.floor(lowest * 20) / 20, high: 1,
    xText: brief, yText: (share) => `${Math.round(100 * share)}%`,
    marks: summary.drifts.map((drift) => drift.row), empty: "Waiting for labels",
  });
  chart(byId("throughput"), {
    points: throughput, x: (point) => -point.seconds_ago, series: ["rate"], low: 0,
    high: 1.1 * Math.max(4, ...throughput.map((point) => point.rate)),
    xText: (seconds) => (seconds ? `${brief(seconds)} s` : "now"), yText: brief, empty: "Measuring",
  });

  const classes = Object.entries(summary.classes).sort((a, b) => b[1].rows - a[1].rows);
  table(byId("classes"), classes.map(([name, c]) => [name, brief(c.rows), percent(c.precision), percent(c.recall)]),
    ["Class", "Rows", "Precision", "Recall"]);
  const total = Object.values(predicted).reduce((sum, count) => sum + count, 0) || 1;
  bars(byId("predicted"), Object.entries(predicted).map(([name, n]) => [name, n / total]).sort((a, b) => b[1] - a[1]));
  bars(byId("relies"), relies_on);
}

async function refresh() {
  let status;
  try {
    status = await (await fetch(new URL("status", location.origin + location.pathname))).json();
  } catch {
    status = { health: { status: "failing", problems: ["The daemon does not answer."], warnings: [] } };
  }
  setTimeout(refresh, 1000);
  showHealth(status.health);
  if (status.summary) show(status);
}

refresh();
