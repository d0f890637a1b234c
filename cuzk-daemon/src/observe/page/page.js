"use strict";

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const PLOT_MS = 5000;
const FAILURES_SHOWN = 3;
const VERDICTS = { ok: "OK", degraded: "Degraded", down: "Down" };
const STAGES = {
  pending: "waiting", synthesizing: "in witness", synth_done: "ready", gpu: "on a device", done: "done", failed: "failed",
};
const TIMES = {
  upload: "upload", parse: "parse", queue: "queue", key: "key", witness: "witness",
  device_wait: "waiting for a device", device: "device",
};

const byId = id => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
let answeredAt = null;
let plottedAt = 0;

// Words and numbers

function size(bytes) {
  if (bytes >= 2 ** 30) return `${(bytes / 2 ** 30).toFixed(1)} GiB`;
  return bytes >= 2 ** 20 ? `${(bytes / 2 ** 20).toFixed(0)} MiB` : `${Math.ceil(bytes / 2 ** 10)} KiB`;
}

const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

function duration(seconds) {
  const whole = (unit, count) => Math.floor(seconds / unit) % count;
  const days = whole(86400, Infinity);
  if (days > 0) return `${counted(days, "day")} ${whole(3600, 24)} h`;
  if (seconds >= 3600) return `${whole(3600, 24)} h ${whole(60, 60)} min`;
  if (seconds >= 60) return `${whole(60, 60)} min ${whole(1, 60)} s`;
  return seconds >= 1 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds * 1000)} ms`;
}

function clock(unixSeconds) {
  const time = new Date(unixSeconds * 1000);
  const day = time.toLocaleDateString([], { month: "short", day: "numeric" });
  return `${day} ${time.toLocaleTimeString([], { hourCycle: "h23" })}`;
}

// The document

// Strings become text nodes, so a request id is never read as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter(child => child !== "" && child != null));
  return made;
}

const span = (className, ...children) => element("span", className, ...children);
const line = (...children) => element("div", "", ...children);

// A list that wraps only between its items.
function phrases(...items) {
  const kept = items.filter(Boolean);
  return kept.flatMap((item, at) => at < kept.length - 1 ? [span("phrase", `${item},`), " "] : [span("phrase", item)]);
}

// Changes only the nodes that differ, so that text which the reader has selected stays selected.
function patch(parent, wanted) {
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const put = (id, ...children) => patch(byId(id), [...line(...children).childNodes]);

// Each row is a key and its cells. The row that holds the selection is neither moved nor removed.
function fill(id, rows) {
  const body = byId(id).tBodies[0];
  const labels = [...byId(id).tHead.rows[0].cells].map(cell => cell.textContent.trim());
  const unused = [...body.rows];
  const selection = getSelection();
  const selected = selection.isCollapsed ? null : unused.find(row => row.contains(selection.anchorNode));
  const wanted = rows.map(([key, ...cells]) => {
    const at = unused.findIndex(row => row.dataset.key === key);
    const row = at < 0 ? element("tr") : unused.splice(at, 1)[0];
    row.dataset.key = key;
    patch(row, cells.map((content, column) => {
      const cell = element("td", "", line(content));
      cell.dataset.label = labels[column];
      return cell;
    }));
    return row;
  });
  unused.filter(row => row !== selected).forEach(row => row.remove());
  let next = body.firstElementChild;
  for (const row of wanted) {
    if (row === selected || row === next) next = row.nextElementSibling;
    else body.insertBefore(row, next);
  }
}

// The rows

function deviceRow(device, workers) {
  const own = workers.filter(worker => worker.backend === device.backend && worker.gpu_ordinal === device.ordinal);
  const work = own.filter(worker => worker.state === "proving");
  const proving = worker => line(span("running", "Proving "), span("id", worker.current_job));
  const card = own.find(worker => worker.vram_total_bytes);
  const name = `${device.backend} ${device.ordinal}`;
  return [
    name,
    [line(name), element("div", "faint small text", device.name)],
    device.set_aside ? [span("failed", "Set aside: "), span("text", device.set_aside)]
      : work.length ? work.map(proving) : "Idle",
    card ? phrases(`${size(card.vram_free_bytes)} of ${size(card.vram_total_bytes)} free`) : "",
    String(sum(own, worker => worker.partitions_proved)),
  ];
}

function keyRow(id, status) {
  const [usable, unusable, loaded] = [status.circuits, status.unusable_circuits, status.allocations.srs]
    .map(list => list.find(key => key.circuit_id === id));
  const bytes = count => loaded ? phrases(count ? size(count) : "none") : "";
  return [
    id,
    phrases(id),
    unusable ? [span("failed", "Unusable: "), span("text", unusable.reason)]
      : !usable ? "Loaded, but its file is gone" : loaded ? "Loaded" : "Not loaded",
    !usable ? "" : usable.official ? "Filecoin" : "development",
    !loaded ? "" : loaded.prepared ? "yes" : "no",
    bytes(loaded?.bytes - loaded?.streamed_bytes),
    bytes(loaded?.streamed_bytes),
    bytes(loaded?.disk_bytes),
  ];
}

// A PoSt is traced by its partition and its first sectors.
function sectorLines(job) {
  if (job.sectors == null) return line(phrases(`f0${job.miner}`, job.sector != null && `sector ${job.sector}`));
  const named = job.first_sectors.map(String);
  const others = job.sectors - named.length;
  return [
    line(phrases(`f0${job.miner}`, job.partition != null && `partition ${job.partition}`)),
    element("div", "faint small",
      named.length === 0 ? counted(job.sectors, "sector")
        : [job.sectors === 1 ? "sector " : "sectors ", ...phrases(...named, others > 0 && `and ${others.toLocaleString("en")} more`)]),
  ];
}

function identityCells(job) {
  return [
    job.job_id,
    span("id", job.job_id),
    [line(phrases(job.circuit_id ?? job.proof_kind)), sectorLines(job)].flat(),
    span("text", job.caller),
  ];
}

function times(totalSeconds, stages) {
  const spent = Object.entries(TIMES).map(([stage, words]) => stages[stage] > 0 && `${words} ${duration(stages[stage] / 1000)}`);
  return [line(phrases(duration(totalSeconds))), element("div", "faint small", phrases(...spent))];
}

function liveRow(job) {
  const box = part => Object.assign(element("i", part.state), { title: `${part.index}: ${STAGES[part.state]}` });
  const counts = Object.entries(STAGES).map(([state, words]) => {
    const count = job.partitions.filter(part => part.state === state).length;
    return count > 0 && `${count} ${words}`;
  });
  const state = { running: "Running", waiting: "Waiting", waiting_for_room: "Waiting for card memory" }[job.state];
  return [
    ...identityCells(job),
    [line(span(job.state, state), " ", job.partitions.map(box)), element("div", "faint small", phrases(...counts))],
    times(job.started_secs_ago, {
      witness: sum(job.partitions, part => part.synth_ms), device: sum(job.partitions, part => part.gpu_ms),
    }),
  ];
}

function endedRow(job) {
  const word = job.state[0].toUpperCase() + job.state.slice(1);
  const detail = job.reason || counted(job.total_partitions, "partition");
  return [
    ...identityCells(job),
    [line(span(job.state, word), " ", phrases(clock(job.ended_at))), element("div", "faint small text", detail)],
    times(job.times_ms.total / 1000, job.times_ms),
  ];
}

const failureRow = job => [...identityCells(job), phrases(clock(job.ended_at)), span("text", job.reason)];

// The page

function showVerdict(className, words, reasons, ability = []) {
  byId("verdict").className = className;
  put("state", words);
  put("ability", ability);
  put("reasons", reasons.map(reason => element("li", "", reason)));
  document.title = `${words}: cuzk ${byId("host").textContent}`;
}

// A daemon with a development key works, but must not look fit for a miner.
function showHealth({ health, circuits }) {
  const names = official => phrases(...circuits.filter(key => key.official === official).map(key => key.circuit_id));
  const official = names(true);
  const development = names(false);
  const ability = health.state === "down" ? [] : [
    official.length > 0 && span("ability", "Proves ", official, " with Filecoin's keys."),
    development.length > 0 && span("ability", "Proves ", development, " with development keys. ",
      element("b", "", "The chain rejects those proofs.")),
  ].filter(Boolean);
  const reasons = health.reasons.map(reason => reason.text);
  if (health.state === "ok" && development.length > 0) showVerdict("degraded", "OK for tests only", reasons, ability);
  else showVerdict(health.state, VERDICTS[health.state], reasons, ability);
}

function showFailures({ recent_failures: kept, counters }) {
  const shown = byId("show-older").checked ? kept : kept.slice(0, FAILURES_SHOWN);
  const all = Math.max(counters.total_failed, kept.length);
  put("failure-count", all > shown.length ? `(the last ${shown.length} of ${all.toLocaleString("en")})` : all > 0 ? `(${all})` : "");
  byId("older").hidden = kept.length <= FAILURES_SHOWN;
  fill("failures", shown.map(failureRow));
}

function show(status) {
  const { counters, memory } = status;
  put("host", `on ${status.host}`);
  put("about", phrases(`version ${status.version}`, `up ${duration(status.uptime_secs)}`));
  showHealth(status);
  const live = status.pipelines.filter(job => job.state !== "ended");
  put("summary", phrases(
    `${counters.total_completed} proved`, `${counters.total_failed} failed`, `${counters.total_cancelled} cancelled`,
    `${counters.total_refused} refused`, `${live.filter(job => job.state === "running").length} running`,
    `${live.filter(job => job.state !== "running").length} waiting`,
    counters.refused_calls > 0 && `${counters.refused_calls} messages not taken`,
    counters.dropped_log_lines > 0 && `${counters.dropped_log_lines} log lines dropped`,
  ));
  put("used", `${size(memory.used_bytes)} of a budget of ${size(memory.total_bytes)}`);
  Object.assign(byId("memory"), { max: memory.total_bytes, value: memory.used_bytes });
  fill("devices", status.devices.map(device => deviceRow(device, status.gpu_workers)));
  const keys = [...status.circuits, ...status.unusable_circuits, ...status.allocations.srs];
  fill("keys", [...new Set(keys.map(key => key.circuit_id))].sort().map(id => keyRow(id, status)));
  showFailures(status);
  fill("jobs", [...live.map(liveRow), ...status.recent_jobs.map(endedRow)]);
}

// The old plot stays until the new one has arrived.
function drawPlot() {
  plottedAt = Date.now();
  const view = { seconds: byId("span").value, width: byId("plot").clientWidth, zone: -new Date().getTimezoneOffset() };
  const image = Object.assign(new Image(), { alt: "Partitions proved each minute, over time" });
  image.onload = () => byId("plot").replaceChildren(image);
  image.src = `throughput.svg?${new URLSearchParams({ ...view, at: plottedAt })}`;
}

async function poll() {
  let status = null;
  try {
    const reply = await fetch("status", { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
    status = await reply.json();
  } catch {
    const since = answeredAt ? `since ${clock(answeredAt / 1000)}. What follows is its last known state` : "yet";
    showVerdict("down", "No answer", [`The daemon has not answered ${since}.`]);
  }
  setTimeout(poll, POLL_MS);
  document.body.classList.toggle("stale", !status);
  if (status) {
    answeredAt = Date.now();
    byId("show-older").onchange = () => showFailures(status);
    show(status);
    if (answeredAt - plottedAt >= PLOT_MS) drawPlot();
  }
}

byId("span").onchange = drawPlot;
onresize = () => plottedAt = 0;
poll();
