"""/inference/v1/generate, and what vLLM's trainers ask before they start."""

import json
from urllib.parse import unquote

import pytest
from support.api import error_of, first_choice
from support.contract import SPEC, at
from support.trainers import GENERATE, drawn_logprobs, generate

pytestmark = pytest.mark.sanitize

PROMPT = [5, 6, 7, 8]
SAMPLING = {"max_tokens": 7, "seed": 4, "n": 2, "top_k": -1, "temperature": 0.8, "logprobs": 2, "prompt_logprobs": 1}


def test_generate_says_what_completions_does(tiny):
    reply = generate(tiny, PROMPT, **SAMPLING)
    spelt = {"return_token_ids": True, "return_tokens_as_token_ids": True, "ignore_eos": True}
    expected = tiny.complete(prompt=PROMPT, **SAMPLING, **spelt)
    for choice, other in zip(reply["choices"], expected["choices"], strict=True):
        assert choice["token_ids"] == other["token_ids"] and choice["finish_reason"] == "length"
        assert drawn_logprobs(choice) == other["logprobs"]["token_logprobs"]
        assert choice["weight_versions"] == [{"version": expected["system_fingerprint"], "start": 0, "end": 7}]
        for entry, top in zip(choice["logprobs"]["content"], other["logprobs"]["top_logprobs"], strict=True):
            assert entry["top_logprobs"][0] == {key: entry[key] for key in ("token_id", "logprob", "rank")}
            ranked = sorted(entry["top_logprobs"], key=lambda each: each["rank"])
            assert [(f"token_id:{each['token_id']}", each["logprob"]) for each in ranked] == list(top.items())
    scores = [reply["prompt_logprobs"], expected["choices"][0]["prompt_logprobs"]]
    assert len({str([{k: v["logprob"] for k, v in entry.items()} for entry in each[1:]]) for each in scores}) == 1

    chunks = tiny.stream(GENERATE, token_ids=PROMPT, request_id="mine", sampling_params=SAMPLING, ignore_eos=True)
    assert chunks[0]["request_id"] == "mine" and chunks[0]["prompt_logprobs"] == reply["prompt_logprobs"]
    second = [chunk["choices"][0] for chunk in chunks if chunk["choices"][0]["index"] == 1]
    assert [token for part in second for token in part["token_ids"]] == reply["choices"][1]["token_ids"]
    assert [part.get("weight_versions") for part in second] == [None] * 6 + [reply["choices"][1]["weight_versions"]]


def test_generate_runs_past_16_tokens_and_names_what_it_ignores(tiny):
    params = {"min_tokens": 20, "stop_token_ids": [9], "logit_bias": {"9": 100}, "output_kind": 2, "odd": 1}
    _, headers, data = tiny.send(GENERATE, {"token_ids": PROMPT, "sampling_params": params, "other": 1})
    assert len(json.loads(data)["choices"][0]["token_ids"]) == 21
    assert headers["x-ignored-fields"].replace(" ", "") == "other,odd"


@pytest.mark.parametrize(
    ("body", "param"),
    [
        *(({"token_ids": ids}, "token_ids") for ids in (None, [], "text", [[1]], [-1], [1] * 5000)),
        ({"sampling_params": 3}, "sampling_params"),
        ({"sampling_params": {"top_p": 2}}, "top_p"),
        ({"sampling_params": {"seed": 1}, "seed": 2}, "seed"),
        ({"sampling_params": {"use_beam_search": True}}, "use_beam_search"),
        ({"features": {"mm_hashes": {}}}, "features"),
        ({"output_mode": "text"}, "output_mode"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_generate_refuses(tiny, body, param):
    assert error_of(tiny.send(GENERATE, {"token_ids": PROMPT, **body}), 400)["param"] == param


def test_logprobs_may_be_a_switch(tiny):
    fields = {"prompt": PROMPT, "seed": 1, "temperature": 2}
    assert first_choice(tiny, logprobs=True, **fields) == first_choice(tiny, logprobs=1, **fields)
    assert first_choice(tiny, logprobs=True, **fields) != first_choice(tiny, logprobs=0, **fields)
    assert first_choice(tiny, logprobs=False, **fields)["logprobs"] is None


def test_what_the_server_tells_of_itself(tiny):
    config = tiny.call("/server_info?config_format=json")["vllm_config"]
    assert config["lora_config"] is None
    assert config["model_config"]["max_model_len"] == tiny.call("/v1/models")["data"][0]["max_model_len"]
    assert config["model_config"]["logprobs_mode"] == "raw_logprobs"
    assert config["model_config"]["dtype"].removeprefix("torch.") in tiny.log
    assert tiny.call("/get_world_size") == {"world_size": 1}
    assert tiny.call("/is_paused") == {"is_paused": False}
    paths = tiny.call("/openapi.json")["paths"]
    assert {path: at(unquote(item["$ref"]).removeprefix("openapi.yaml")) for path, item in paths.items()} == SPEC[
        "paths"
    ]
    tiny.call("/reset_prefix_cache", {}, 404)


def test_a_transfer_is_refused_with_advice(tiny):
    error = error_of(tiny.send("/init_weight_transfer_engine", {"init_info": {}}), 400)
    assert "/v1/load_lora_adapter" in error["message"] and "/update_weights" in error["message"]
