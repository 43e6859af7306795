"""The playground in headless Chromium, driven by keyboard against the real server."""

import json
import math
import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright
from support.chat import CHAT
from support.checkpoints import tiny_checkpoint
from support.server import Server

PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def server():
    with Server(tiny_checkpoint("llama"), "--served-model-name", "test/tiny", "--threads", 1) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "these tests need Chromium; scripts/test installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


@pytest.fixture
def page(browser, server):
    """Fails its test on a script error, a breach of the content policy or a request beyond loopback."""
    problems = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
        page.goto(server.url)
        yield page
    assert not problems


def fill(page, other=None, **fields):
    page.locator("details").evaluate("details => details.open = true")
    for name, value in fields.items():
        page.fill(f"[name={name}]", str(value))
    page.fill("#other", json.dumps({"ignore_eos": True} if other is None else other))


def tab_to(page, selector):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    pytest.fail(f"Tab never reaches {selector}")


def press(page, button):
    page.locator(button).press("Enter")
    expect(page.locator("#stop")).to_have_attribute("aria-disabled", "true")
    return page.text_content("#output")


def chart(page):
    """The rows as (token, the model's probability, chance in the draw)."""
    cells = page.locator("#alternatives th, #alternatives .figure").all_text_contents()
    return list(zip(cells[::3], cells[1::3], cells[2::3], strict=True))


def share(label):
    return float(label.strip("<%")) / 100


@pytest.mark.slow
def test_type_generate_and_inspect_by_keyboard(page, server):
    expect(page.locator("#model")).to_have_text("test/tiny")
    settings = {"temperature": 0.5, "top_k": 3, "top_p": 1, "max_tokens": 6, "seed": 7}
    page.keyboard.press("Control+A")
    page.keyboard.type("the cat")
    for name, value in settings.items():
        tab_to(page, f"[name={name}]")
        page.keyboard.type(str(value))
    page.keyboard.press("Control+Enter")
    expect(page.locator("#status")).to_have_text("6 tokens · reached the limit · seed 7")
    choice = server.complete(prompt="the cat", logprobs=8, **settings)["choices"][0]
    assert page.text_content("#output") == choice["text"]

    tab_to(page, "#output")
    for key, position in [("End", 5), ("ArrowRight", 5), ("ArrowLeft", 4), ("Home", 0), ("ArrowRight", 1)]:
        page.keyboard.press(key)
        assert page.text_content("#inspected").startswith(f"Token {position + 1}:")
        best = [math.exp(logprob) for logprob in choice["logprobs"]["top_logprobs"][position].values()]
        _, probabilities, chances = zip(*chart(page), strict=True)
        assert list(map(share, probabilities)) == pytest.approx(best, abs=1e-3)
        squares = [probability**2 for probability in best[:3]]
        assert list(map(share, chances[:3])) == pytest.approx([each / sum(squares) for each in squares], abs=1e-3)
        assert chances[3:] == ("cut",) * 5
        assert page.text_content("#verdict") == "Drawn from 3 candidates"


@pytest.mark.slow
def test_colours_follow_the_legend(page, server):
    fill(page, prompt="the", temperature=2, top_p=1, max_tokens=40, seed=1)
    press(page, "#generate")
    reply = server.complete(prompt="the", temperature=2, max_tokens=40, seed=1, ignore_eos=True, logprobs=0)
    bands = [
        sum(math.exp(logprob) < floor for floor in (0.5, 0.2, 0.05, 0.01))
        for logprob in reply["choices"][0]["logprobs"]["token_logprobs"]
    ]
    assert len(set(bands)) > 1
    read = "all => all.map(each => [getComputedStyle(each).color, getComputedStyle(each).backgroundColor])"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        legend = page.locator("#legend li").evaluate_all(read)
        assert page.locator("#output span").evaluate_all(read) == [legend[band] for band in bands]
        assert len({background for _, background in legend}) == 5
        assert min(contrast(*colours) for colours in legend) >= 4.5


def contrast(*colours):
    """WCAG 2's ratio."""

    def luminance(colour):
        channels = [int(value) / 255 for value in re.findall(r"\d+", colour)]
        red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)


def branch_to(page, position, rank):
    page.locator(f"#token-{position}").click()
    page.locator("#alternatives tr").nth(rank).get_by_role("button").press("Enter")
    expect(page.locator("#verdict")).to_have_text("Chosen by you")
    expect(page.locator("#stop")).to_have_attribute("aria-disabled", "true")
    return page.text_content("#output")


def plain_alternative(server, ids, drawn):
    """The rank and id of the best other token that is whole ASCII text."""
    reply = server.complete(prompt=ids, max_tokens=1, logprobs=8, temperature=0, return_tokens_as_token_ids=True)
    ranked = [int(name.split(":")[1]) for name in reply["choices"][0]["logprobs"]["top_logprobs"][0]]
    texts = [server.call("/detokenize", {"tokens": [id_], "skip_special_tokens": True})["prompt"] for id_ in ranked]
    return next(
        (rank, id_) for rank, id_ in enumerate(ranked) if id_ != drawn and texts[rank] and texts[rank].isascii()
    )


# The defaults of the form, and letters only, so that any cut falls between characters.
LETTERS = {"allowed_token_ids": list(range(ord("a"), ord("z") + 1))}
SAMPLING = {"temperature": 0.8, "top_p": 0.9, "max_tokens": 5, "seed": 3, "return_token_ids": True, **LETTERS}


def check_branch(page, server, prompt_ids, ids, position):
    """Branches at that token, and gives the output's ids, having checked the page against the API."""
    rank, other = plain_alternative(server, prompt_ids + ids[:position], ids[position])
    kept = [*ids[:position], other]
    ids = kept + server.complete(prompt=prompt_ids + kept, **SAMPLING)["choices"][0]["token_ids"]
    assert branch_to(page, position, rank) == server.call("/detokenize", {"tokens": ids})["prompt"]
    assert page.locator("#output span").count() == len(ids) and page.text_content("#error") == ""
    return ids


@pytest.mark.slow
def test_a_click_on_an_alternative_branches(page, server):
    fill(page, LETTERS, prompt="the cat", max_tokens=5, seed=3)
    text = press(page, "#generate")
    (choice,) = server.complete(prompt="the cat", **SAMPLING)["choices"]
    ids = check_branch(page, server, choice["prompt_token_ids"], choice["token_ids"], 2)
    first_branch = page.text_content("#output")
    check_branch(page, server, choice["prompt_token_ids"], ids, 4)
    assert page.locator(".chosen").count() == 2 and page.text_content("#echo") == "the cat"
    page.locator("#token-6").click()
    assert page.text_content("#verdict").startswith("Drawn from")
    assert [press(page, "#back"), press(page, "#back")] == [first_branch, text]
    expect(page.locator("#back")).to_be_hidden()


@pytest.mark.slow
def test_a_branch_to_an_end_token_ends_there(page, server):
    fill(page, LETTERS, prompt="the cat", max_tokens=20, seed=3, logprobs=128)
    text = press(page, "#generate")
    (choice,) = server.complete(prompt="the cat", logprobs=128, **SAMPLING | {"max_tokens": 20})["choices"]
    position = next(i for i, top in enumerate(choice["logprobs"]["top_logprobs"]) if "<|im_end|>" in top)
    page.locator(f"#token-{position}").click()
    page.get_by_role("button", name="<|im_end|>").click()
    expect(page.locator("#status")).to_contain_text("finished")
    assert (page.text_content("#output"), page.locator("#output span").count()) == (text[:position], position + 1)


@pytest.mark.slow
def test_a_chat_goes_on_from_a_branch(page, server):
    page.select_option("#mode", "chat")
    page.fill("#system", "Be brief")
    fill(page, LETTERS, prompt="<b>Hi</b>", max_tokens=5, seed=3)
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "<b>Hi</b>"}]
    reply = server.call(CHAT, {"messages": messages, **SAMPLING})
    assert press(page, "#generate") == reply["choices"][0]["message"]["content"]
    assert page.input_value("#prompt") == "" and page.text_content("#verdict").startswith("Drawn from")
    check_branch(page, server, reply["prompt_token_ids"], reply["choices"][0]["token_ids"], 1)

    messages += [{"role": "assistant", "content": page.text_content("#output")}, {"role": "user", "content": "More"}]
    page.fill("#prompt", "More")
    text = server.call(CHAT, {"messages": messages, **SAMPLING})["choices"][0]["message"]["content"]
    assert press(page, "#generate") == press(page, "#replay") == text
    assert page.locator(".turn p").all_text_contents() == [message["content"] for message in messages[1:]]
    press(page, "#copy")
    line, environment = page.text_content("#curl"), {**os.environ, "no_proxy": "*"}
    run = subprocess.run(["sh", "-c", line], capture_output=True, check=True, env=environment)
    assert json.loads(run.stdout)["choices"][0]["message"]["content"] == text

    assert press(page, "#clear") == "" and page.locator(".turn").count() == 0
    press(page, "#generate")
    expect(page.get_by_role("alert")).to_have_text("Write a message first.")


def test_greedy_cuts_all_but_the_best(page):
    fill(page, temperature=0, max_tokens=2)
    press(page, "#generate")
    assert [chance for *_, chance in chart(page)] == ["100.0%"] + ["cut"] * 7


@pytest.mark.slow
def test_a_token_beyond_the_list_is_not_called_cut(page):
    with Server(tiny_checkpoint("llama"), "--max-logprobs", 8, "--threads", 1) as strict:
        reply = strict.complete(prompt="the", temperature=0, max_tokens=1, return_token_ids=True)
        page.goto(strict.url)
        demoted = {"logit_bias": {reply["choices"][0]["token_ids"][0]: -20}}
        fill(page, demoted, prompt="the", top_p=1, max_tokens=1, seed=1)
        press(page, "#generate")
    assert [chance == "unknown" for *_, chance in chart(page)[:8]] == [True] + [False] * 7
    assert page.text_content("#error") == ""


@pytest.mark.parametrize("seed", ["", str(2**63 - 1)])
@pytest.mark.slow
def test_replay_and_curl_give_the_text_again(page, seed):
    fill(page, prompt="it's \"$HOME\" `id` \\n\n!é😀 '' %s", max_tokens=24, seed=seed)
    text, status = press(page, "#generate"), page.text_content("#status")
    assert status.endswith(seed)
    page.fill("[name=seed]", "")
    assert (press(page, "#replay"), page.text_content("#status")) == (text, status)

    press(page, "#copy")
    expect(page.locator("#status")).to_have_text("Copied")
    line = page.evaluate("navigator.clipboard.readText()")
    run = subprocess.run(["sh", "-c", line], capture_output=True, check=True, env={**os.environ, "no_proxy": "*"})
    assert json.loads(run.stdout)["choices"][0]["text"] == text
    assert press(page, "#generate") != text


@pytest.mark.slow
def test_markup_stays_text(page):
    markup = "<img src=x onerror=alert(1)><b>é😀</b>&amp;</script>"
    fill(page, {"guided_choice": [markup], "stop": "</script>!"}, prompt=markup)
    assert press(page, "#generate") == page.text_content("#echo") == markup
    fill(page, {"model": markup})
    press(page, "#generate")
    assert markup in page.text_content("#error")
    assert page.locator("img, b").count() == 0


@pytest.mark.slow
def test_errors_are_shown(page):
    fill(page, top_p=2)
    press(page, "#generate")
    expect(page.get_by_role("alert")).to_have_text("'top_p' must be a number from 0 to 1")
    expect(page.locator("[name=top_p]")).to_have_attribute("aria-invalid", "true")

    for other, message in [([], "must be a JSON object"), ({"n": 2}, "sets 'n' itself"), ({"topk": 1}, "them: topk")]:
        fill(page, other, top_p=1, max_tokens=1)
        press(page, "#generate")
        expect(page.get_by_role("alert")).to_contain_text(message)
    assert page.locator("[aria-invalid]").count() == 0

    for body, message in [('data: {"error": {"message": "it broke"}}\n\n', "it broke"), ("data: {", "closed before")]:
        page.route("**/v1/completions", lambda route, _, body=body: route.fulfill(body=body))
        press(page, "#generate")
        expect(page.get_by_role("alert")).to_contain_text(message)


@pytest.mark.slow
def test_a_server_with_a_key_asks_for_it(page):
    expect(page.locator("#model")).to_have_text("test/tiny")
    expect(page.get_by_label("API key")).to_be_hidden()
    with Server(tiny_checkpoint("llama"), "--api-key", "sesame", "--served-model-name", "locked") as locked:
        page.goto(locked.url)
        expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
        fill(page, max_tokens=3)
        page.get_by_label("API key").fill("barley")
        press(page, "#generate")
        expect(page.get_by_role("alert")).to_have_text("the API key is not valid")

        page.get_by_label("API key").fill("sesame")
        text = press(page, "#generate")
        assert page.text_content("#status").startswith("3 tokens")
        expect(page.locator("#model")).to_have_text("locked")
        press(page, "#copy")
        line = page.text_content("#curl")
        assert "sesame" not in line
        environment = {**os.environ, "no_proxy": "*", "TOMBOLA_API_KEY": "sesame"}
        run = subprocess.run(["sh", "-c", line], capture_output=True, check=True, env=environment)
        assert json.loads(run.stdout)["choices"][0]["text"] == text


def test_a_page_of_another_origin_can_call_only_if_it_is_allowed(browser, server):
    call = """url => fetch(url + "/v1/completions", {
        method: "POST", body: '{"prompt": "a", "stream": true}',
        headers: {Authorization: "Bearer sesame", "Content-Type": "application/json", "X-Stainless-Lang": "js"},
    }).then(async reply => reply.headers.has("x-request-id") && (await reply.text()).slice(-8), () => "blocked")"""
    with (
        Server(tiny_checkpoint("llama"), "--api-key", "sesame", "--allowed-origins", server.url) as allowing,
        browser.new_page() as page,
    ):
        page.goto(server.url + "/health")
        assert page.evaluate(call, allowing.url) == "[DONE]\n\n"
        page.goto(allowing.url + "/health")
        assert page.evaluate(call, server.url) == "blocked"


def test_escape_stops_a_request(page):
    with Server(tiny_checkpoint("llama"), "--enable-weight-reload", "--threads", 1) as paused:
        paused.call("/pause", {})
        page.goto(paused.url)
        with page.expect_request("**/v1/completions"):
            page.keyboard.press("Control+Enter")
        with page.expect_event("requestfailed"):
            page.keyboard.press("Escape")
        expect(page.locator("#status")).to_have_text("stopped")
        assert page.text_content("#error") == ""


@pytest.mark.parametrize("mount", ["/llm/", "/llm"])
@pytest.mark.slow
def test_it_works_under_a_proxy_prefix(page, server, mount):
    def proxy(route):
        path = route.request.url.removeprefix(server.url)
        if not path.startswith("/llm"):
            return route.abort()
        status, headers, data = server.send(path.removeprefix("/llm"), route.request.post_data_buffer)
        return route.fulfill(status=status, content_type=headers["Content-Type"], body=data)

    page.route("**/*", proxy)
    page.goto(server.url + mount)
    fill(page, max_tokens=3)
    press(page, "#generate")
    assert page.text_content("#status").startswith("3 tokens")
    assert page.get_by_role("link").evaluate("link => link.href") == server.url + "/llm/openapi.yaml"


def test_the_policy_stops_injected_code(browser, server):
    with browser.new_page() as page:
        page.goto(server.url)
        with page.expect_console_message(lambda line: "Content Security Policy" in line.text):
            page.evaluate("document.body.setAttribute('style', 'display: none')")
        assert page.locator("body").is_visible()
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")
