// Text from the server reaches the page through textContent and attributes only, never as markup.
const $ = (id) => document.getElementById(id);
const form = $("form");
// The API is under the page, wherever a proxy has put it.
const base = location.origin + location.pathname.replace(/\/*$/, "/");

const BANDS = [[0.5, "over 50%"], [0.2, "20–50%"], [0.05, "5–20%"], [0.01, "1–5%"], [0, "under 1%"]];
const SURVIVORS_WANTED = 128; // the default of --max-logprobs
const FIXED_FIELDS = ["stream", "stream_options", "n", "echo", "logprobs_mode", "return_tokens_as_token_ids"];
const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

let run = null; // the generation on show

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Requests. A request maps each field to its JSON text, since a seed may not fit a JavaScript number.

function numberJson(text) {
  if (JSON_NUMBER.test(text)) return text;
  return JSON.stringify(Number.isFinite(Number(text)) ? Number(text) : text);
}

function otherFields() {
  let fields;
  try {
    fields = JSON.parse($("other").value.trim() || "{}");
  } catch (error) {
    throw new Error(`The other fields are not JSON: ${error.message}`);
  }
  if (typeof fields !== "object" || !fields || Array.isArray(fields))
    throw new Error("The other fields must be a JSON object.");
  const taken = Object.keys(fields).find((name) => FIXED_FIELDS.includes(name) || inputFor(name));
  if (taken) throw new Error(`The playground sets '${taken}' itself, so it cannot be among the other fields.`);
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, JSON.stringify(value)]));
}

function inputFor(field) {
  return [...form.elements].find((input) => input.name && input.name === field);
}

function readRequest() {
  const request = { prompt: '""' };
  for (const input of form.querySelectorAll("[name]")) {
    const isText = input.tagName === "TEXTAREA";
    const value = isText ? input.value : input.value.trim();
    if (value) request[input.name] = isText ? JSON.stringify(value) : numberJson(value);
  }
  return { ...request, logprobs: request.logprobs ?? "0", ...otherFields() };
}

function bodyOf(request) {
  return `{${Object.entries(request).map(([name, json]) => `${JSON.stringify(name)}: ${json}`).join(", ")}}`;
}

function curlCommand(request) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  // The key stays out of the clipboard.
  const key = $("key-row").hidden ? "" : ' -H "Authorization: Bearer $TOMBOLA_API_KEY"';
  const headers = `-H 'Content-Type: application/json'${key}`;
  return `curl -g ${quote(`${base}v1/completions`)} ${headers} -d ${quote(bodyOf(request))}`;
}

// The key field appears once the server has asked for a key.
async function callApi(path, options = {}) {
  const key = $("key").value.trim();
  if (/[^!-~]/.test(key)) throw new Error("An API key has only visible ASCII characters.");
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const reply = await fetch(base + path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    $("key-row").hidden = false;
    $("openapi").hidden = true; // a link cannot send the key
    if (!key) throw new Error("This server needs an API key.");
  }
  const refusal = await reply.json().catch(() => null);
  throw apiError(refusal?.error ?? { message: `The server answered with status ${reply.status}.` });
}

function showModel() {
  callApi("v1/models")
    .then((reply) => reply.json())
    .then((models) => ($("model").textContent = models.data[0].id))
    .catch(showError);
}

function apiError(error) {
  return Object.assign(new Error(error.message), { param: error.param });
}

// Yields the chunks of a streamed completion.
async function* stream(request, signal, onHeaders = () => {}) {
  const body = bodyOf({ ...request, stream: "true" });
  const reply = await callApi("v1/completions", {
    method: "POST", headers: { "Content-Type": "application/json" }, body, signal,
  });
  onHeaders(reply.headers);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection closed before the reply was complete.");
    const events = (pending + value).split("\n\n");
    pending = events.pop();
    for (const event of events) {
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw apiError(chunk.error);
      yield chunk;
    }
  }
}

// Generating

function topOf(logprobs) {
  return new Map(Object.entries(logprobs.top_logprobs[0]).map(([token, logprob]) => [token, Math.exp(logprob)]));
}

// The same seed draws the same tokens, so a second request can tell what each was drawn from: its processed
// alternatives are the tokens that the filters kept.
async function traceDraws(traced, count) {
  const request = { ...traced.request, logprobs_mode: '"processed"', logprobs: String(count) };
  try {
    for await (const chunk of stream(request, traced.aborter.signal)) {
      const { logprobs } = chunk.choices[0];
      if (!logprobs.tokens.length) continue;
      const chances = topOf(logprobs);
      traced.draws.push({ spelling: logprobs.tokens[0], chances, listsAll: chances.size < count });
      if (traced === run && run.selected === run.draws.length - 1) showAlternatives();
    }
  } catch (error) {
    const shown = Number(traced.request.logprobs);
    if (error.param === "logprobs" && count > shown) return traceDraws(traced, shown);
    if (!traced.aborter.signal.aborted) showError(error);
  }
}

async function generate(request) {
  run?.aborter.abort();
  const current = {
    request, aborter: new AbortController(), seeded: false,
    characters: [], tokens: [], draws: [], nSettled: 0, selected: -1,
  };
  run = current;
  showStart();
  let tracing, ending = "stopped";
  try {
    const rawRequest = { ...request, logprobs_mode: '"raw"' };
    for await (const chunk of stream(rawRequest, current.aborter.signal, showIgnoredFields)) {
      if (run !== current) return;
      if (!current.seeded) {
        if (Number(request.seed ?? -1) === -1) current.request = { ...request, seed: String(chunk.seed) };
        current.seeded = true;
        tracing = traceDraws(current, SURVIVORS_WANTED);
      }
      const [choice] = chunk.choices;
      addChunk(choice);
      if (choice.finish_reason) ending = choice.finish_reason === "length" ? "reached the limit" : "finished";
    }
    await tracing;
  } catch (error) {
    if (!current.aborter.signal.aborted) {
      showError(error);
      ending = "failed";
    }
  }
  current.aborter.abort();
  if (run === current) showEnd(ending);
}

// The output

function showStart() {
  $("echo").textContent = JSON.parse(run.request.prompt);
  $("output").replaceChildren();
  $("output").removeAttribute("aria-activedescendant");
  $("output").removeAttribute("tabindex");
  $("inspector").hidden = true;
  $("status").textContent = "Generating…";
  $("stop").ariaDisabled = false;
  $("replay").ariaDisabled = true;
}

function showEnd(ending) {
  const count = `${run.tokens.length} token${run.tokens.length === 1 ? "" : "s"}`;
  $("status").textContent = run.seeded ? `${count} · ${ending} · seed ${run.request.seed}` : ending;
  $("stop").ariaDisabled = true;
  $("replay").ariaDisabled = !run.seeded;
  if (run.selected >= 0) showAlternatives();
}

function showError(error) {
  $("error").textContent = error.message;
  const input = inputFor(error.param);
  if (!input) return;
  input.ariaInvalid = true;
  input.closest("details")?.setAttribute("open", "");
}

function showIgnoredFields(headers) {
  const ignored = headers.get("x-ignored-fields");
  if (ignored) showError(new Error(`The server does not know these fields, and ignored them: ${ignored}`));
}

function addChunk({ text, logprobs }) {
  const box = $("text");
  const following = box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
  run.characters.push(...text);
  if (logprobs.tokens.length) {
    const probability = Math.exp(logprobs.token_logprobs[0]);
    const span = element("span", `band-${BANDS.findIndex(([floor]) => probability >= floor)}`);
    Object.assign(span, { id: `token-${run.tokens.length}`, role: "option", title: percent(probability) });
    run.tokens.push({ span, spelling: logprobs.tokens[0], start: logprobs.text_offset[0], top: topOf(logprobs) });
    $("output").append(span);
    $("output").tabIndex = 0;
    if (run.selected < 0) select(0);
  }
  spreadText();
  if (following) box.scrollTop = box.scrollHeight;
}

// Text can come later than its token, held back for a stop string or an unfinished character.
function spreadText() {
  for (let i = run.nSettled; i < run.tokens.length; i++) {
    const { span, spelling, start } = run.tokens[i];
    const end = run.tokens[i + 1]?.start ?? Infinity;
    const text = run.characters.slice(start, end).join("");
    span.textContent = text;
    span.dataset.mark = text ? (text.startsWith("\n") ? "↵" : "") : visible(spelling);
    if (end <= run.characters.length) run.nSettled = i + 1;
  }
}

// The inspector

function visible(spelling) {
  const marks = { " ": "·", "\n": "↵", "\t": "⇥" };
  return spelling.replace(/[ \p{C}]/gu, (c) => marks[c] ?? `\\u{${c.codePointAt(0).toString(16)}}`);
}

function percent(probability) {
  return probability < 0.001 ? "<0.1%" : `${(100 * probability).toFixed(1)}%`;
}

function select(index) {
  run.tokens[run.selected]?.span.removeAttribute("aria-selected");
  run.selected = Math.max(0, Math.min(index, run.tokens.length - 1));
  const { span } = run.tokens[run.selected];
  span.ariaSelected = true;
  $("output").setAttribute("aria-activedescendant", span.id);
  showAlternatives();
  return span;
}

// What the token was drawn from, or undefined while that is unknown.
function drawOf(index) {
  const { spelling } = run.tokens[index];
  // Greedy's processed logprobs describe the scores that it compared, not a draw.
  if (Number(run.request.temperature) === 0) return { chances: new Map([[spelling, 1]]), listsAll: true };
  return run.draws[index]?.spelling === spelling ? run.draws[index] : undefined;
}

function barCells(kind, share, label) {
  const cell = element("td", ""), track = element("div", `track ${kind}`), bar = element("div", "bar");
  bar.style.width = `${100 * share}%`;
  track.append(bar);
  cell.append(track);
  return [cell, element("td", "figure", label)];
}

function alternativeRow(spelling, probability, token, draw) {
  const chance = draw?.chances.get(spelling);
  const cut = chance === undefined && draw?.listsAll;
  const row = element("tr", spelling === token.spelling ? "drawn" : cut ? "cut" : "");
  row.append(
    Object.assign(element("th", "", visible(spelling)), { scope: "row" }),
    ...barCells("probability", probability, percent(probability)),
    ...barCells("chance", chance ?? 0, cut ? "cut" : chance === undefined ? "unknown" : percent(chance)),
  );
  return row;
}

function showAlternatives() {
  const token = run.tokens[run.selected], draw = drawOf(run.selected);
  const ranked = [...token.top].sort((a, b) => b[1] - a[1]);
  $("inspected").textContent = `Token ${run.selected + 1}: ${visible(token.spelling)}`;
  $("verdict").textContent = !draw ? "" : `Drawn from ${draw.listsAll ? "" : "at least "}${draw.chances.size} ` +
    `candidate${draw.chances.size === 1 ? "" : "s"}`;
  $("alternatives").replaceChildren(...ranked.map(([spelling, p]) => alternativeRow(spelling, p, token, draw)));
  $("inspector").hidden = false;
}

// Controls

// Buttons that are off keep their place in the tab order, so that focus is not lost when one goes off.
function onPress(id, action) {
  $(id).addEventListener("click", async (event) => {
    event.preventDefault();
    if ($(id).ariaDisabled === "true") return;
    $("error").textContent = "";
    $("curl").hidden = true;
    for (const input of form.elements) input.ariaInvalid = null;
    try {
      await action();
    } catch (error) {
      showError(error);
    }
  });
}

// With no seed in the form, the seed on show is used, so that the command gives the text on show.
async function copyCurl() {
  const request = readRequest();
  if (run?.seeded) request.seed ??= run.request.seed;
  $("curl").textContent = curlCommand(request);
  $("curl").hidden = false;
  try {
    await navigator.clipboard.writeText($("curl").textContent);
    $("status").textContent = "Copied";
  } catch {
    // Pages served over plain HTTP from another host have no clipboard.
    getSelection().selectAllChildren($("curl"));
    $("status").textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C to copy";
  }
}

function addSlider(input) {
  const [min, max, step] = input.dataset.slider.split(" ");
  const slider = Object.assign(element("input", ""), { type: "range", min, max, step, value: input.value });
  slider.ariaLabel = `${input.labels[0].textContent.trim()} slider`;
  slider.addEventListener("input", () => (input.value = slider.value));
  input.addEventListener("input", () => (slider.value = input.value));
  input.labels[0].after(slider);
}

onPress("generate", () => generate(readRequest()));
onPress("replay", () => generate({ ...readRequest(), seed: run.request.seed }));
onPress("stop", () => run.aborter.abort());
onPress("copy", copyCurl);

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("generate").click();
  } else if (event.key === "Escape") {
    $("stop").click();
  }
});

$("output").addEventListener("click", (event) => {
  const index = run.tokens.findIndex((token) => token.span === event.target);
  if (index >= 0) select(index);
});

$("output").addEventListener("keydown", (event) => {
  const at = run.selected;
  const index = {
    ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - 10, ArrowDown: at + 10, Home: 0, End: Infinity,
  }[event.key];
  if (index === undefined || event.altKey) return;
  event.preventDefault();
  select(index).scrollIntoView({ block: "nearest" });
});

$("key").addEventListener("change", () => {
  $("error").textContent = "";
  showModel();
});

$("openapi").href = `${base}openapi.yaml`;
form.querySelectorAll("[data-slider]").forEach(addSlider);
$("legend").append(...BANDS.map(([, label], band) => element("li", `band-${band}`, label)));
showModel();
