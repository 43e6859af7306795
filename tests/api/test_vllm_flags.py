"""Command lines and --config files that were written for vLLM."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import error_of, forced, token_ids
from support.chat import HELLO, chat_server, prompt_of
from support.checkpoints import tiny_checkpoint
from support.model_files import copy_of, edit_json
from support.server import PROGRAM, Server, refusal

GPT_OSS_HOPPER = """no-enable-prefix-caching: true
max-cudagraph-capture-size: 2048
max-num-batched-tokens: 8192
stream-interval: 20
"""
# The flags of single-GPU command lines in github.com/vllm-project/recipes at 8959cf6, by the page that has each, and
# the one flag that cannot be honoured. The tests' own --port 0 comes last.
RECIPES = [
    ("OpenAI/GPT-OSS", "--gpu-memory-utilization 0.95 --max-num-batched-tokens 1024", None),
    ("OpenAI/GPT-OSS, Hopper", "--config hopper.yaml --tensor-parallel-size 1", None),
    ("OpenAI/GPT-OSS, Blackwell", "--config blackwell.yaml --tensor-parallel-size 1", "--kv-cache-dtype"),
    (
        "NVIDIA/Nemotron-3-Nano",
        "--max-num-seqs 8 --tensor-parallel-size 1 --max-model-len 262144 --port 8000 --trust-remote-code "
        "--enable-auto-tool-choice --tool-call-parser qwen3_coder "
        "--reasoning-parser-plugin nano_v3_reasoning_parser.py --reasoning-parser nano_v3",
        None,
    ),
    (
        "ArceeAI/Trinity",
        "--dtype bfloat16 --reasoning-parser deepseek_r1 --enable-auto-tool-choice --tool-call-parser qwen3_coder",
        None,
    ),
    ("Microsoft/Phi-4", "--host 0.0.0.0 --max-model-len 4000 --trust-remote-code", None),
    (
        "Mistral/Ministral-3-Reasoning",
        "--tokenizer_mode mistral --config_format mistral --load_format mistral --enable-auto-tool-choice "
        "--tool-call-parser mistral --reasoning-parser mistral",
        None,
    ),
    (
        "GLM/Glyph",
        "--no-enable-prefix-caching --mm-processor-cache-gb 0 --reasoning-parser glm45 --limit-mm-per-prompt.video 0",
        None,
    ),
    ("LiquidAI/LFM2.5", "--reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser lfm2", None),
    ("LiquidAI/LFM2.5, compiled", "--optimization-level 3", None),
    ("Google/Gemma4", """--max-model-len 8192 --limit-mm-per-prompt '{"image": 4, "audio": 1}'""", None),
    (
        "Google/Gemma4, int8",
        "--quantization int8_per_channel_weight_only --max-model-len 32768 --gpu-memory-utilization 0.90",
        "--quantization",
    ),
    (
        "DeepSeek/DeepSeek-OCR",
        "--logits_processors vllm.model_executor.models.deepseek_ocr:NGramPerReqLogitsProcessor "
        "--no-enable-prefix-caching --mm-processor-cache-gb 0",
        "--logits-processors",
    ),
]


@pytest.fixture(scope="module")
def model():
    return tiny_checkpoint("llama")


@pytest.mark.parametrize(("line", "refused"), [recipe[1:] for recipe in RECIPES], ids=[r[0] for r in RECIPES])
def test_a_recipe_starts_or_names_the_flag_in_its_way(tmp_path, monkeypatch, line, refused):
    (tmp_path / "hopper.yaml").write_text(GPT_OSS_HOPPER)
    (tmp_path / "blackwell.yaml").write_text("kv-cache-dtype: fp8\n" + GPT_OSS_HOPPER)
    long_model, flags = tiny_checkpoint("llama", max_position_embeddings=262144), [*shlex.split(line), "--port", 0]
    monkeypatch.chdir(tmp_path)
    if refused:
        assert re.findall(r"--[\w-]+", refusal(long_model, *flags))[0] == refused
        return
    with Server(long_model, *flags) as server:
        server.url = f"http://127.0.0.1:{server.port}"
        assert token_ids(server, prompt="x", max_tokens=2, **forced(65)) == [65, 65]


def test_no_flag_passes_in_silence(model):
    flags = "-tp=1 --no-enforce-eager -O3 -cc.mode 0 --dtype half --tokenizer_mode mistral --log-format json"
    with Server(model, *flags.split()) as server:
        pass
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert lines[0]["message"].endswith("ask for nothing here: -tp --no-enforce-eager -O -cc")
    warned = [line["message"].split()[0] for line in lines if line["level"] == "warning"]
    assert sorted(warned) == ["--dtype", "--tokenizer-mode"] and " in bfloat16 " in server.log


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-tp 2", "-tp cannot be honoured: a server has one device"),
        ("--tensor-parallel 4", "did you mean --tensor-parallel-size?"),
        ("--trust-remote-cod", "did you mean --trust-remote-code?"),
        ("--load-format dummy", "--load-format cannot be honoured"),
        ("--hf-token s3cret", "set HF_TOKEN"),
        ("--tool-call-parser", "needs a value"),
        ("--model other", "two models"),
        ("--max-model-len 1.2.3k", "must be a whole number"),
        ("--max-request-memory 1k", "must be a whole number"),
        ("--seed -2", "must be a whole number from 0"),
        ("--port.x 1", "no members"),
        ("--hf-overrides [1]", "must be a JSON object"),
        ("--hf-overrides.a..b 1", "between dots"),
        ("--hf-overrides.rope_thta 1", "rope_thta is 1: --hf-overrides gives it, but it has no effect"),
        ("--hf-overrides.architectures x", "has no effect"),
        ("--quantization awq", "the checkpoint is not quantized"),
        ("--override-generation-config.num_beams 2", "cannot set 'num_beams'"),
        ("--override-generation-config.top_p 2", "--override-generation-config: 'top_p' must be"),
        ("--default-chat-template-kwargs.messages 1", "cannot set 'messages'"),
        ("--structured-outputs-config.enable_in_reasoning true", "enable_in_reasoning cannot be honoured"),
        ("--served-model-name a b --lora-modules b=.", "one of the model's names"),
        ("--config a --config b", "may be given once"),
        ("--config /no/such.yaml", "/no/such.yaml"),
    ],
)
def test_what_cannot_be_done_is_named(model, monkeypatch, line, words):
    monkeypatch.chdir(model)
    said = refusal(model, *line.split())
    assert words in said and "s3cret" not in said


def context_and_names(server):
    models = server.call("/v1/models")["data"]
    return models[0]["max_model_len"], [entry["id"] for entry in models]


@pytest.mark.parametrize(("size", "n_tokens"), [("1k", 1000), ("1K", 1024), ("2.5k", 2500), ("-1", 4096)])
def test_sizes(size, n_tokens):
    with Server(tiny_checkpoint("llama", max_position_embeddings=4096), "--max-model-len", size) as server:
        assert context_and_names(server)[0] == n_tokens


def test_several_names_and_vllms_key(model):
    with Server(model, "--served-model-name", "old", "--served-model-name", "a", "b") as server:
        assert context_and_names(server)[1] == ["a", "b"] and "parent" not in server.call("/v1/models/b")
        assert server.complete(model="b", prompt="x", max_tokens=1)["model"] == "a"
        error_of(server.send("/v1/completions", {"model": "old", "prompt": "x"}), 404)
    with Server("--served-model-name=a", model, env={"VLLM_API_KEY": "s3cret"}) as server:
        error_of(server.send("/v1/models"), 401)
        assert server.send("/v1/models/a", headers={"Authorization": "Bearer s3cret"})[0] == 200


@pytest.mark.parametrize("spelling", ["rope_scaling", "rope_parameters"])
def test_overrides_are_as_if_written_in_the_file(model, tmp_path, spelling):
    def observe(folder, *flags):
        with Server(folder, "--enable-weight-reload", *flags) as server:
            reloaded = server.call("/update_weights", {"weight_dir": str(folder)})["system_fingerprint"]
            return reloaded, server.complete(prompt=[1, 2, 3], max_tokens=0, echo=True, logprobs=0, seed=1)["choices"]

    old = {"rope_type": "linear", "factor": 4.0, "rope_theta": 777.0}
    new = {"rope_type": "linear", "factor": 2.0}
    original, edited = (copy_of(model, tmp_path / name) for name in ("original", "edited"))
    edit_json(original / "config.json", rope_parameters=old)
    edit_json(edited / "config.json", rope_parameters=old | new)
    assert observe(original, "--hf-overrides", json.dumps({spelling: new})) == observe(edited) != observe(original)


def test_the_operators_sampling_defaults(model, tiny):
    overrides = {"temperature": 0.5, "presence_penalty": 1.5, "max_new_tokens": 20}
    request = {"prompt": "x", "seed": 3, "ignore_eos": True, "logprobs": 0, "logprobs_mode": "processed"}
    with Server(model, "--override-generation-config", json.dumps(overrides)) as server:
        assert server.complete(**request)["choices"] == tiny.complete(**request, **overrides)["choices"]
        assert len(token_ids(server, **request, max_tokens=3)) == 3
        assert len(token_ids(server, **request, max_tokens=30)) == 20


def test_the_operators_template_variables():
    template = "{{ mood }} {{ enable_thinking }} {{ messages[0].content }}"
    with chat_server(
        template, "--default-chat-template-kwargs", '{"mood": "glad", "enable_thinking": false}'
    ) as server:
        assert prompt_of(server, HELLO) == "glad False Hello"
        assert prompt_of(server, HELLO, chat_template_kwargs={"mood": "sad"}) == "sad False Hello"
        assert prompt_of(server, HELLO, reasoning_effort="high") == "glad True Hello"


@pytest.mark.sanitize
@pytest.mark.threaded
def test_requests_at_once_get_the_operators_defaults_and_seeds_of_their_own():
    flags = ["--override-generation-config.temperature", 0.5, "--default-chat-template-kwargs.moods", '["glad"]']
    body = {"input": "Hi", "max_output_tokens": 1, "reasoning": {"effort": "low"}}
    with chat_server("{{ moods }}{{ messages }}", *flags, "--seed", 1) as server, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: server.call("/v1/responses", body), range(64)))
    assert {reply["temperature"] for reply in replies} == {0.5} and len({reply["seed"] for reply in replies}) == 64


def test_the_seed_of_a_server(model):
    def seeds(*flags):
        with Server(model, *flags) as server:
            assert server.complete(prompt="x", max_tokens=0, seed=5)["seed"] == 5
            return [server.complete(prompt="x", max_tokens=0)["seed"] for _ in range(3)]

    first = seeds("--seed", 0)
    assert first == seeds("--seed", 0) and len({*first, *seeds("--seed", 1), *seeds(), *seeds()}) == 12


def test_the_folder_for_downloads(tmp_path, model):
    cached = tmp_path / "models--org--name"
    (cached / "snapshots").mkdir(parents=True)
    snapshot = copy_of(model, cached / "snapshots" / ("a" * 40))
    command = [PROGRAM, "pull", "org/name", "--revision", "a" * 40, "--download-dir", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, env={"HF_HUB_OFFLINE": "1"}, timeout=60)
    assert run.stdout.strip() == str(snapshot), run.stderr


CONFIG = """# Every kind of value.
model: {model}
max_model_len: 99
port: 1
served-model-name:
  - 1.10
  - "no"

enable-prefix-caching: False
trust-remote-code: yes
enforce-eager: false
revision: null
override-generation-config:
  max_new_tokens: 3
"""


@pytest.mark.sanitize
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_of_flags(model, tmp_path, encoding, newline):
    (tmp_path / "f.yaml").write_text(CONFIG.format(model=model), encoding, newline=newline)
    with Server(f"--config={tmp_path}/f.yaml") as server:
        assert context_and_names(server) == (99, ["1.10", "no"]) and server.port != 1
        usage = [server.complete(prompt=list(range(40)), ignore_eos=True)["usage"] for _ in range(2)][1]
        assert (usage["completion_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (3, 0)
    assert "nothing here: --trust-remote-code --no-enforce-eager\n" in server.log


def test_the_command_line_wins_over_the_file(model, tmp_path):
    (tmp_path / "f.yaml").write_text(CONFIG.format(model="/nowhere") + "api-key: [one, two]")
    flags = ["--max-model-len", 50, "--config", tmp_path / "f.yaml", "--served-model-name", "x"]
    with Server(model, *flags) as server:
        error_of(server.send("/v1/models"), 401)
        (entry,) = json.loads(server.send("/v1/models", headers={"Authorization": "Bearer two"})[2])["data"]
        assert (entry["id"], entry["max_model_len"]) == ("x", 50)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("threads: 1\nhost: [a\n", "f.yaml: line 3"),
        ("--threads 1", "write a flag on each line"),
        ("thread: 1", "did you mean --threads?"),
        ("threads: [1, 2]", "no list"),
        ("threads: true", "needs a value"),
        ("api-key:", "needs a value"),
        ("no-speculation: 1", "takes no value"),
        ("config: f.yaml", "cannot name another"),
        ("host: &a x\nrevision: *a", "line 2: aliases"),
        ("threads: 1\n---\nthreads: 2", "second document"),
        ("host: " + "[" * 100_000, "too deep"),
        ("#" * (1 << 20) + "\n", "larger than 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_file(model, tmp_path, text, words):
    (tmp_path / "f.yaml").write_text(text)
    assert words in refusal(model, "--config", tmp_path / "f.yaml")
