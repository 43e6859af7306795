// The form as a request, and the server's replies. The server puts this file and script.js into one module.
const $ = (id) => document.getElementById(id);
const form = $("form");
// The API is under the page, wherever a proxy has put it.
const base = location.origin + location.pathname.replace(/\/*$/, "/");

const FIXED_FIELDS = [
  "stream", "stream_options", "n", "echo", "logprobs_mode", "return_tokens_as_token_ids", "return_token_ids",
  "messages", "top_logprobs",
];
const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

// A request maps each field to its JSON text, since a seed may not fit a JavaScript number.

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

function pathOf(request) {
  return request.messages ? "v1/chat/completions" : "v1/completions";
}

// Chat has two fields for what completions' `logprobs` says.
function bodyOf(request) {
  const fields = request.messages ? { ...request, logprobs: "true", top_logprobs: request.logprobs } : request;
  return `{${Object.entries(fields).map(([name, json]) => `${JSON.stringify(name)}: ${json}`).join(", ")}}`;
}

function curlCommand(request) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  // The key stays out of the clipboard.
  const key = $("key-row").hidden ? "" : ' -H "Authorization: Bearer $TOMBOLA_API_KEY"';
  const headers = `-H 'Content-Type: application/json'${key}`;
  return `curl -g ${quote(base + pathOf(request))} ${headers} -d ${quote(bodyOf(request))}`;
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
  return Object.assign(new Error(error.message), { param: error.param === "top_logprobs" ? "logprobs" : error.param });
}

function post(request, signal) {
  const headers = { "Content-Type": "application/json" };
  return callApi(pathOf(request), { method: "POST", headers, body: bodyOf(request), signal });
}

// Yields the chunks of a streamed reply.
async function* stream(request, signal, onHeaders = () => {}) {
  const reply = await post({ ...request, stream: "true" }, signal);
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

// The token of a chunk of either route, with its alternatives' probabilities by spelling; or null.
function tokenOf({ logprobs, token_ids: ids }) {
  const entry = logprobs.content?.[0], spelling = entry?.token ?? logprobs.tokens?.[0];
  if (spelling === undefined) return null;
  const pairs = entry
    ? [...entry.top_logprobs, entry].map(({ token, logprob }) => [token, logprob])
    : Object.entries(logprobs.top_logprobs[0]);
  const top = new Map();
  for (const [token, logprob] of pairs) if (!top.has(token)) top.set(token, Math.exp(logprob));
  const probability = Math.exp(entry ? entry.logprob : logprobs.token_logprobs[0]);
  return { id: ids?.[0], spelling, probability, top, bytes: entry?.bytes, start: logprobs.text_offset?.[0] };
}

// Alternatives come by spelling. Scoring the same position gives the same ones, by id. `ids` end with the drawn token.
// Forcing the alternative then tells its text, and whether it ends a reply.
async function findAlternative({ model, logprobs }, ids, spelling) {
  const reply = await post({
    ...(model && { model }), prompt: JSON.stringify(ids), max_tokens: "0", prompt_logprobs: logprobs,
    prompt_logprob_start: String(ids.length - 2),
  });
  const scored = Object.entries((await reply.json()).choices[0].prompt_logprobs.at(-1));
  const found = scored.sort((a, b) => a[1].rank - b[1].rank)
    .find(([id, entry]) => entry.decoded_token === spelling || `token_id:${id}` === spelling);
  if (!found) throw new Error("The model no longer offers that token here. Generate again.");
  const id = Number(found[0]);
  const forced = await post({
    ...(model && { model }), prompt: JSON.stringify(ids.slice(0, -1)), max_tokens: "1", allowed_token_ids: `[${id}]`,
  });
  const [{ text, finish_reason: finish }] = (await forced.json()).choices;
  return { id, text: spelling.startsWith("bytes:\\x") ? "" : text, isEnd: finish === "stop" };
}
