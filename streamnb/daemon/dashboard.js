// Names and values come from the stream, so they only ever enter the page as text nodes.
const byId = (id) => document.getElementById(id);
const whole = (n) => n.toLocaleString("en", { maximumFractionDigits: 0 });
const brief = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
const MOST_ROWS = 12;
const opened = new Set();  // the tables that show all of their rows
let shown = null;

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

function ticks(low, high, most = 6) {
  const rough = (high - low) / most, unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const found = [];
  for (let n = Math.ceil(low / step - 1e-9); n * step <= high + step * 1e-9; n++) found.push(n * step || 0);
  return found;
}

function chart(target, { points, x, series, low, high, xText, yText, marks = [], empty }) {
  const { width, height } = target.getBoundingClientRect();
  if (points.length < 2 || x(points[0]) === x(points.at(-1))) {
    return target.replaceChildren(svg("text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, empty));
  }
  const first = x(points[0]), last = x(points.at(-1));
  const across = (value) => 44 + ((value - first) / (last - first)) * (width - 62);
  const up = (value) => 8 + ((high - value) / (high - low)) * (height - 30);
  const line = (name) => points.filter((point) => Number.isFinite(point[name])).map((point) => `${across(x(point))},${up(point[name])}`).join(" ");
  target.replaceChildren(
    ...ticks(low, high).flatMap((value) => [
      svg("line", { class: "grid", x1: across(first), x2: across(last), y1: up(value), y2: up(value) }),
      svg("text", { x: 38, y: up(value) + 4, "text-anchor": "end" }, yText(value)),
    ]),
    ...ticks(first, last, Math.min(width / 70, 8)).map((value) =>
      svg("text", { x: across(value), y: height - 4, "text-anchor": "middle" }, xText(value))),
    ...marks.filter((mark) => mark >= first && mark <= last).map((mark) =>
      svg("line", { class: "drift", x1: across(mark), x2: across(mark), y1: up(low), y2: up(high) })),
    ...series.map((name) => svg("polyline", { class: name, points: line(name) })),
  );
}

function table(target, rows, heading = [], empty = "Nothing yet") {
  const row = (tag, cells) => html("tr", ...cells.map((cell) => html(tag, cell)));
  const most = opened.has(target) ? rows.length : MOST_ROWS;
  const body = rows.slice(0, most).map((cells) => row("td", cells));
  if (rows.length > MOST_ROWS) {
    const button = html("button", opened.has(target) ? "Show fewer" : `${rows.length - most} more`);
    button.onclick = () => { opened.delete(target) || opened.add(target); show(shown); };
    body.push(row("th", [button]));
  }
  if (!rows.length) return target.replaceChildren(row("th", [empty]));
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

function showHealth({ status, problems, warnings, rejecting }) {
  const [className, text] =
    status !== "ok" ? ["failing", "Failing"]
    : rejecting ? ["failing", "Rejecting every message"]
    : warnings.length ? ["warning", "Needs a look"]
    : ["ok", "Healthy"];
  Object.assign(byId("health"), { className, textContent: `● ${text}` });
  byId("notices").replaceChildren(
    ...problems.map((text) => html("li", text)),
    ...warnings.map((text) => Object.assign(html("li", text), { className: "warning" })));
}

function showFigures({ summary, rolling, scored, is_rare }) {
  const name = summary.positive_class, positive = summary.classes[name];
  const ranking = { "Average precision": percent(summary.average_precision), "ROC AUC": summary.roc_auc?.toFixed(3) ?? "–" };
  const figures = {
    ...(is_rare && {
      "Alerts raised": whole(summary.alerts ?? 0),
      [`Class ${name} caught`]: `${whole(positive.rows * positive.recall)} of ${whole(positive.rows)}`,
      "Alerts that were right": percent(positive.precision),
      ...ranking,
    }),
    "Events": whole(summary.rows),
    ...(scored && { "Scored outside the stream": whole(scored) }),
    "Labelled": whole(summary.labelled),
    "Rejected": whole(summary.rejected),
    ...(summary.labels?.waiting && { "Events without a label yet": whole(summary.labels.waiting) }),
    ...(!is_rare && { "Accuracy lately": percent(rolling.accuracy), ...(name != null && ranking) }),
    "Log loss lately": rolling.log_loss?.toFixed(3) ?? "–",
    "Drifts": whole(summary.drift_count),
  };
  byId("figures").replaceChildren(
    ...Object.entries(figures).map(([name, value]) => html("div", html("dt", name), html("dd", value))));
}

// A rare class needs a longer stretch than 1,000 labels, so each point looks back over 50 of its rows.
function alertRates(curve) {
  let from = 0;
  return curve.map((point, at) => {
    while (from + 1 < at && point.positives - curve[from + 1].positives >= 50) from++;
    const since = (name) => point[name] - (from ? curve[from][name] : 0);
    return { row: point.row, caught: since("caught") / since("positives"), right: since("caught") / since("alerts") };
  });
}

function showCharts({ summary, curve, throughput, is_rare }) {
  const byRow = {
    x: (point) => point.row, high: 1, xText: brief, yText: (share) => `${+(100 * share).toFixed(1)}%`,
    marks: summary.drifts.map((drift) => drift.row),
    empty: summary.labelled ? "Too few judged labels for a chart" : "Waiting for labels",
  };
  const series = ["majority", "no_change", "accuracy"];
  const lowest = Math.min(0.99, ...curve.flatMap((point) => series.map((name) => point[name])));
  byId("rare").hidden = byId("ranking").hidden = !is_rare;
  if (is_rare) {
    byId("alerts-title").textContent = `Class ${summary.positive_class} over its last 50 rows, by event`;
    chart(byId("alerts"), { ...byRow, points: alertRates(curve), series: ["right", "caught"], low: 0 });
  }
  chart(byId("accuracy"), { ...byRow, points: curve, series, low: Math.floor(lowest * 20) / 20 });
  chart(byId("throughput"), {
    points: throughput, x: (point) => -point.seconds_ago, series: ["rate"], low: 0,
    high: 1.1 * Math.max(4, ...throughput.map((point) => point.rate)),
    xText: (seconds) => (seconds ? `${brief(seconds)} s` : "now"), yText: brief, empty: "Measuring",
  });
}

function showTables({ summary, predicted, relies_on }) {
  table(byId("thresholds"),
    summary.thresholds.map((row) => [`${row.threshold}`, brief(row.flagged), percent(row.precision), percent(row.recall)]),
    ["From", "Flagged", "Precision", "Recall"]);
  const classes = Object.entries(summary.classes).sort((a, b) => b[1].rows - a[1].rows);
  table(byId("classes"), classes.map(([name, c]) => [name, brief(c.rows), percent(c.precision), percent(c.recall)]),
    ["Class", "Rows", "Precision", "Recall"]);
  const total = Object.values(predicted).reduce((sum, count) => sum + count, 0) || 1;
  bars(byId("predicted"), Object.entries(predicted).map(([name, n]) => [name, n / total]).sort((a, b) => b[1] - a[1]));
  bars(byId("relies"), relies_on);
  table(byId("changes"),
    summary.input_changes.toReversed().map(({ row, column, change }) => [`Event ${whole(row)}`, `${column} ${change}`]),
    [], "None so far");
}

function show(status) {
  shown = status;
  byId("model").textContent = `${status.summary.model} model`;
  for (const part of [showFigures, showCharts, showTables]) part(status);
}

async function refresh() {
  let status;
  try {
    // The address is relative, for a proxy that serves the page under a path of its own.
    const address = new URL("status", location.origin + location.pathname);
    status = await (await fetch(address, { signal: AbortSignal.timeout(5000) })).json();
  } catch {}
  status = status?.health ? status : { health: { status: "failing", problems: ["The daemon does not answer."], warnings: [] } };
  if (status.busy) status.health.warnings.push("The daemon is too busy to give its figures.");
  setTimeout(refresh, 1000);
  showHealth(status.health);
  document.body.classList.toggle("stale", !status.summary);
  if (status.summary) show(status);
}

refresh();
