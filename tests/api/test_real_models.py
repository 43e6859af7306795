"""curl and the official SDK, on models from the hub."""

import json
import re
import subprocess

import openai
import pytest
from support.server import ROOT, Server

# The SDK marks this endpoint as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

PROMPT = "Monday, Tuesday, Wednesday, Thursday,"
EXPECTED = " Friday"


@pytest.fixture(scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def server(model):
    with Server(model) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    direct = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0, http_client=direct) as client:
        yield client


def curl(server, **fields):
    command = ["curl", "-sSN", "--noproxy", "*", server.url + "/v1/completions", "-d", json.dumps(fields)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_curl(server):
    fields = {"prompt": PROMPT, "max_tokens": 6, "temperature": 0}
    text = json.loads(curl(server, **fields))["choices"][0]["text"]
    assert text.startswith(EXPECTED) and "Saturday" in text
    *events, done = curl(server, **fields, stream=True).strip().split("\n\n")
    assert "".join(json.loads(event.removeprefix("data: "))["choices"][0]["text"] for event in events) == text
    assert done == "data: [DONE]"


@pytest.mark.parametrize("size", ["135M", pytest.param("360M", marks=pytest.mark.full)])
def test_the_readmes_seeded_example_gives_the_text_that_it_shows(size):
    name, readme = f"HuggingFaceTB/SmolLM2-{size}-Instruct", (ROOT / "README.md").read_text()
    fields = json.loads(re.search(r"^curl \S+/v1/completions -d '(.*)'$", readme, re.MULTILINE)[1])
    shown = json.loads(re.search(rf"^\| {name} \| `(.*)` \|$", readme, re.MULTILINE)[1])
    with Server(name, "--device", "cpu") as server:
        assert json.loads(curl(server, **fields))["choices"][0]["text"] == shown


def test_the_sdk(client, model):
    assert [entry.id for entry in client.models.list()] == [model] == [client.models.retrieve(model).id]
    fields = {"model": model, "prompt": PROMPT, "max_tokens": 6, "seed": 1, "temperature": 0.2, "logprobs": 2}
    reply = client.completions.create(**fields, extra_body={"top_k": 20})
    openai.types.Completion.model_validate(reply.to_dict())
    (choice,) = reply.choices
    assert choice.text.startswith(EXPECTED) and choice.logprobs.tokens[0] == EXPECTED
    assert reply._request_id

    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.completions.create(**fields, **streaming, extra_body={"top_k": 20})
    assert "".join(chunk.choices[0].text for chunk in chunks) == choice.text
    assert [chunk.choices[0].logprobs.token_logprobs[0] for chunk in chunks] == choice.logprobs.token_logprobs
    assert last.usage == reply.usage


def test_the_sdk_raises_typed_errors(client, model):
    with pytest.raises(openai.BadRequestError) as refused:
        client.completions.create(model=model, prompt=PROMPT, top_p=2, stream=True)
    assert refused.value.param == "top_p"
    with pytest.raises(openai.BadRequestError) as refused:
        client.completions.create(model=model, prompt=PROMPT * 2000)
    assert refused.value.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError) as refused:
        client.completions.create(model="other", prompt=PROMPT)
    assert refused.value.code == "model_not_found"


def test_text_offsets_point_into_the_echo(client, model):
    """SmolLM2 has no token for the byte 0x04, and drops it."""
    reply = client.completions.create(
        model=model, prompt="naïve \x04日本, " + PROMPT, max_tokens=2, echo=True, logprobs=0
    )
    (choice,) = reply.choices
    for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
        assert token.startswith(("bytes:", "<|")) or choice.text.startswith(token, offset)


@pytest.mark.parametrize("character", ["a", " ", "7"])
def test_a_long_run_of_one_character_is_tokenized(server, character):
    text = character * 200_000
    tokens = server.call("/tokenize", {"prompt": text})["tokens"]
    assert server.call("/detokenize", {"tokens": tokens}) == {"prompt": text}
