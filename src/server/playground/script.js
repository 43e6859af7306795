// Text from the server reaches the page through textContent and attributes only, never as markup.
const BANDS = [[0.5, "over 50%"], [0.2, "20–50%"], [0.05, "5–20%"], [0.01, "1–5%"], [0, "under 1%"]];
const SURVIVORS_WANTED = 128; // the default of --max-logprobs

let run = null; // the generation on show

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Generating

// The same seed draws the same tokens, so a second request can tell what each was drawn from: its processed
// alternatives are the tokens that the filters kept.
async function traceDraws(traced, count) {
  const request = { ...traced.request, logprobs_mode: '"processed"', logprobs: String(count) };
  try {
    for await (const chunk of stream(request, traced.aborter.signal)) {
      const token = tokenOf(chunk.choices[0]);
      if (!token) continue;
      traced.draws.push({ spelling: token.spelling, chances: token.top, listsAll: token.top.size < count });
      if (traced === run && run.selected === run.draws.length - 1) showAlternatives();
    }
  } catch (error) {
    const shown = Number(traced.request.logprobs);
    if (error.param === "logprobs" && count > shown) return traceDraws(traced, shown);
    if (!traced.aborter.signal.aborted) showError(error);
  }
}

// `start` has what the run begins with: its `echo` or its `turns`, and for a branch the tokens that it keeps.
async function generate(request, start) {
  run?.aborter.abort();
  const current = {
    request, aborter: new AbortController(), decoder: new TextDecoder(), seeded: false,
    characters: [], tokens: [], draws: [], selected: -1, ...start,
  };
  Object.assign(current, { nSettled: 0, nKeptCharacters: current.characters.length });
  run = current;
  showStart();
  if (current.isEnd) {
    current.seeded = true;
    return showEnd("finished");
  }
  let tracing, ending = "stopped";
  try {
    const rawRequest = { ...request, logprobs_mode: '"raw"', return_token_ids: "true" };
    for await (const chunk of stream(rawRequest, current.aborter.signal, showIgnoredFields)) {
      if (run !== current) return;
      if (!current.seeded) {
        if (Number(request.seed ?? -1) === -1) current.request = { ...request, seed: String(chunk.seed) };
        current.seeded = true;
        tracing = traceDraws(current, SURVIVORS_WANTED);
      }
      const [choice] = chunk.choices;
      current.promptIds ??= choice.prompt_token_ids ?? chunk.prompt_token_ids;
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

// A branch is a completion of the very ids before the token, and then of the alternative.
async function branch(spelling) {
  const parent = run, at = run.selected, token = run.tokens[at];
  const kept = parent.tokens.slice(0, at).map((each) => ({ ...each }));
  const ids = [...parent.promptIds, ...kept.map(({ id }) => id)];
  const { id, text, isEnd } = await findAlternative(parent.request, [...ids, token.id], spelling);
  if (run !== parent) return;

  const chosen = { ...token, id, spelling, probability: token.top.get(spelling), said: text, isChosen: true };
  const draws = [...kept.map((_, index) => drawOf(index)), drawOf(at)];
  const { messages, ...request } = parent.request;
  const generating = generate({ ...request, prompt: JSON.stringify([...ids, id]) }, {
    parent, echo: parent.echo, turns: parent.turns, promptIds: parent.promptIds, tokens: [...kept, chosen],
    characters: [...parent.characters.slice(0, token.start), ...text], draws, selected: at, isEnd,
  });
  $("output").focus();
  await generating;
}

function goBack() {
  run.aborter.abort();
  run = run.parent;
  showStart();
  showEnd(run.ending ?? "stopped");
}

// Chat

function isChat() {
  return $("mode").value === "chat";
}

// A message in the box follows the reply on show. With none, or after a failure, the last turn is taken again.
function nextTurns() {
  const turns = run?.turns ?? [], message = { role: "user", content: $("prompt").value };
  if (!message.content) return turns;
  if (!run?.tokens.length) return [...turns.slice(0, -1), message];
  return [...turns, { role: "assistant", content: run.tokens.map(({ said }) => said).join("") }, message];
}

// The form as arguments for generate. In chat, `turns` take the place of the prompt.
function readRun(turns) {
  const { prompt, ...request } = readRequest();
  if (!isChat()) return [{ prompt, ...request }, { echo: JSON.parse(prompt) }];
  if (!turns.length) throw new Error("Write a message first.");
  const system = $("system").value ? [{ role: "system", content: $("system").value }] : [];
  return [{ messages: JSON.stringify([...system, ...turns]), ...request }, { turns }];
}

function send() {
  const [request, start] = readRun(nextTurns());
  if (isChat()) $("prompt").value = "";
  return generate(request, start);
}

function replay() {
  const [request, start] = readRun(run.turns);
  return generate({ ...request, seed: run.request.seed }, start);
}

function turnElement({ role, content }) {
  const turn = element("div", `turn ${role}`);
  turn.append(element("span", "speaker", role === "user" ? "You" : "Model"), element("p", "", content));
  return turn;
}

function clear() {
  run?.aborter.abort();
  run = null;
  showRun({ tokens: [] });
  $("status").textContent = "";
  $("stop").ariaDisabled = $("replay").ariaDisabled = true;
}

function showMode() {
  $("system-row").hidden = $("clear").hidden = !isChat();
  $("prompt-title").textContent = isChat() ? "Message" : "Prompt";
  $("generate").textContent = isChat() ? "Send" : "Generate";
}

// The output

function showRun({ echo = "", turns = [], tokens, parent }) {
  $("echo").textContent = echo;
  $("turns").replaceChildren(...turns.map(turnElement));
  $("back").hidden = !parent;
  $("output").replaceChildren();
  $("output").removeAttribute("aria-activedescendant");
  $("output").removeAttribute("tabindex");
  $("inspector").hidden = true;
  tokens.forEach(showToken);
}

function showStart() {
  showRun(run);
  run.nSettled = 0;
  spreadText();
  if (run.selected >= 0) select(run.selected);
  if (run.turns) $("text").scrollTop = $("text").scrollHeight;
  $("status").textContent = "Generating…";
  $("stop").ariaDisabled = false;
  $("replay").ariaDisabled = true;
}

function showEnd(ending) {
  run.ending = ending;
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

function showToken(token, index) {
  const band = BANDS.findIndex(([floor]) => token.probability >= floor);
  token.span = element("span", `band-${band}${token.isChosen ? " chosen" : ""}`);
  Object.assign(token.span, { id: `token-${index}`, role: "option", title: percent(token.probability) });
  $("output").append(token.span);
  $("output").tabIndex = 0;
}

// Chat's delta leaves markers out, so the page shows the tokens' own bytes, but for one that only ends the turn.
function shownText({ text, delta, finish_reason: finish }, token) {
  if (!delta) return text;
  if (!token || (finish && finish !== "length" && !delta.content)) return "";
  return run.decoder.decode(new Uint8Array(token.bytes), { stream: !finish });
}

function addChunk(choice) {
  const box = $("text");
  const following = box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
  const token = tokenOf(choice);
  if (token) {
    token.start = choice.delta ? run.characters.length : run.nKeptCharacters + token.start;
    token.said = choice.text ?? choice.delta.content ?? ""; // what the next turn of a chat repeats
    showToken(token, run.tokens.push(token) - 1);
    if (run.selected < 0) select(0);
  }
  run.characters.push(...shownText(choice, token));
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
  const { spelling, isChosen } = run.tokens[index];
  if (isChosen) return run.draws[index];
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
  const name = Object.assign(element("th", ""), { scope: "row" });
  const button = Object.assign(element("button", "", visible(spelling)), { type: "button", title: "Continue from it" });
  onPress(button, () => branch(spelling));
  name.append(spelling === token.spelling ? visible(spelling) : button);
  row.append(
    name,
    ...barCells("probability", probability, percent(probability)),
    ...barCells("chance", chance ?? 0, cut ? "cut" : chance === undefined ? "unknown" : percent(chance)),
  );
  return row;
}

function showAlternatives() {
  const token = run.tokens[run.selected], draw = drawOf(run.selected);
  const ranked = [...token.top].sort((a, b) => b[1] - a[1]);
  $("inspected").textContent = `Token ${run.selected + 1}: ${visible(token.spelling)}`;
  const origin = draw && `Drawn from ${draw.listsAll ? "" : "at least "}${draw.chances.size} ` +
    `candidate${draw.chances.size === 1 ? "" : "s"}`;
  $("verdict").textContent = token.isChosen ? "Chosen by you" : origin ?? "";
  $("alternatives").replaceChildren(...ranked.map(([spelling, p]) => alternativeRow(spelling, p, token, draw)));
  $("inspector").hidden = false;
}

// Controls

// Buttons that are off keep their place in the tab order, so that focus is not lost when one goes off.
function onPress(button, action) {
  button.addEventListener("click", async (event) => {
    event.preventDefault();
    if (button.ariaDisabled === "true") return;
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
  const [request] = readRun(nextTurns());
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

for (const [id, action] of Object.entries({
  generate: send, replay, stop: () => run.aborter.abort(), copy: copyCurl, back: goBack, clear,
})) onPress($(id), action);

$("mode").addEventListener("change", () => {
  clear();
  showMode();
  if ($("prompt").value === $("prompt").defaultValue) $("prompt").value = "";
});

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
showMode();
showModel();
