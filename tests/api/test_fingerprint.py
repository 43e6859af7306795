"""The account in src/cli/fingerprint.c against the flags, the manual and real servers."""

import json
import re
import shutil
import subprocess
from collections import Counter, namedtuple

import pytest
from support.checkpoints import BOS_TOKEN, CHAT_TEMPLATE, CONTEXT, END_TOKENS, tiny_checkpoint
from support.model_files import copy_of, edit_json
from support.plugins import build_apart, built
from support.server import BUILD, PROGRAM, ROOT, Server

Factor = namedtuple("Factor", "effect name flags about")
HEADINGS = {
    "covered": "What the fingerprint covers",
    "none": "What changes no bit",
    "not covered": "What can change a reply unseen",
}
PLUGIN, OTHER_PLUGIN = "api/no_repeat_ngram.c", "tests/api/plugins/prefer.c"


def read_factors():
    lines = subprocess.check_output([BUILD / "tests/unit/cli/factors_probe"], text=True).splitlines()
    return [Factor(*line.split("\t")) for line in lines]


def table(factors, effect):
    rows = [
        f"| {factor.name} | {factor.about} | {', '.join(f'`{flag}`' for flag in factor.flags.split())} |\n"
        for factor in factors
        if factor.effect == effect
    ]
    return "| Part | What | Flags |\n|---|---|---|\n" + "".join(rows)


def test_every_flag_has_been_judged():
    in_help = re.findall(r"^  (--[\w-]+)", subprocess.check_output([PROGRAM, "--help"], text=True), re.MULTILINE)
    judged = Counter(flag for factor in read_factors() for flag in factor.flags.split())
    assert "--port" in in_help
    assert judged == Counter(in_help), "can the flag change a reply? Name it in one row of src/cli/fingerprint.c"


@pytest.mark.parametrize("effect", HEADINGS)
def test_the_manual_is_a_print_of_the_account(effect):
    section = (ROOT / "docs/reproducibility.md").read_text().split(f"## {HEADINGS[effect]}\n")[1].split("\n## ")[0]
    wanted = table(read_factors(), effect)
    assert "".join(re.findall(r"^\|.*\n", section, re.MULTILINE)) == wanted, f"the table should be:\n{wanted}"


def observe(folder, *flags, env=None):
    """The fingerprint, and the hash of each part as the log gives it."""
    with Server(folder, *flags, env=env) as server:
        fingerprint = server.complete(prompt=[1], max_tokens=1)["system_fingerprint"]
        return fingerprint, dict(re.findall(r" ([\w-]+)=([0-9a-f]{16})\b", server.log))


@pytest.fixture(scope="module")
def plain():
    return observe(tiny_checkpoint("llama"))


@pytest.fixture
def model(tmp_path):
    return copy_of(tiny_checkpoint("llama"), tmp_path / "model")


# Each change edits the model's folder or not, and returns the flags to start with.


def flags(*arguments):
    return lambda model: arguments


def edited(name, *arguments, **changes):
    return lambda model: edit_json(model / name, **changes) or arguments


def other_weights(model):
    shutil.copy(tiny_checkpoint("llama", seed=1) / "model.safetensors", model)
    return ()


def one_merge_less(model):
    bpe = json.loads((model / "tokenizer.json").read_text())["model"]
    edit_json(model / "tokenizer.json", model=bpe | {"merges": bpe["merges"][:-1]})
    return ()


def reformatted(model):
    for path in model.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=3))
    return ()


def template_file(text):
    def change(model):
        (model / "other.jinja").write_text(text)
        return "--chat-template", model / "other.jinja"

    return change


CHANGES = [
    ("weights", other_weights),
    ("weights", edited("config.json", rms_norm_eps=1e-3)),
    ("arithmetic", flags("--dtype", "bfloat16")),
    ("arithmetic", flags("--device", "cpu", "--quantization", "int8")),
    ("arithmetic", flags("--device", "cpu", "--kv-cache-dtype", "int8")),
    ("tokenizer", one_merge_less),
    ("tokenizer", edited("tokenizer.json", normalizer={"type": "NFC"})),
    ("tokenizer chat", edited("tokenizer_config.json", chat_template="Hello " + CHAT_TEMPLATE)),
    ("tokens", edited("generation_config.json", eos_token_id=[*END_TOKENS, 7])),
    ("tokens", edited("config.json", bos_token_id=BOS_TOKEN - 1)),
    ("context", flags("--max-model-len", CONTEXT - 1)),
    ("chat", template_file("Hello " + CHAT_TEMPLATE)),
    ("chat", flags("--allow-special-tokens-in-messages")),
    ("defaults", edited("generation_config.json", "--generation-config", "model", temperature=0.5)),
    ("defaults", edited("generation_config.json", "--generation-config", "model", temperature=0.6)),
    ("defaults", flags("--logprobs-mode", "processed")),
    ("weights", flags("--hf-overrides.rms_norm_eps", 0.01)),
    ("chat", flags("--default-chat-template-kwargs.mood", "glad")),
    ("defaults", flags("--override-generation-config.top_k", 3)),
    ("constraints", flags("--disable-any-whitespace")),
    ("constraints", flags("--disable-additional-properties")),
    ("plug-ins", lambda model: ("--logits-processor", built(PLUGIN))),
    ("plug-ins", lambda model: ("--logits-processor", build_apart(ROOT / PLUGIN, model, "-O1"))),
]


def parts_changed(before, after):
    return {name for name in before[1] if before[1][name] != after[1][name]} or {"weights"}


@pytest.fixture(scope="module")
def seen(plain):
    return {plain[0]}


@pytest.mark.parametrize(("parts", "change"), CHANGES, ids=[parts for parts, _ in CHANGES])
def test_each_change_gives_a_fingerprint_of_its_own(plain, seen, model, parts, change):
    observed = observe(model, *change(model))
    assert observed[0] not in seen
    seen.add(observed[0])
    assert parts_changed(plain, observed) == set(parts.split())


def test_every_covered_part_is_tried_here():
    tried = {part for parts, _ in CHANGES for part in parts.split()} | {"unicode", "release"}
    tried.add("adapter")  # in test_adapters.py
    assert tried == {factor.name for factor in read_factors() if factor.effect == "covered"}


OTHER_UNICODE = {
    "utf8proc": 'const char *utf8proc_unicode_version(void) { return "99.0.0"; }',
    "pcre2": """#define _GNU_SOURCE
        #define PCRE2_CODE_UNIT_WIDTH 8
        #include <dlfcn.h>
        #include <pcre2.h>
        int pcre2_config(uint32_t what, void *where) {
            int result = ((int (*)(uint32_t, void *))dlsym(RTLD_NEXT, "pcre2_config_8"))(what, where);
            if (what == PCRE2_CONFIG_UNICODE_VERSION && where)
                *(char *)where = '9';
            return result;
        }""",
}


@pytest.mark.parametrize("library", OTHER_UNICODE)
def test_a_library_with_other_unicode_tables_changes_it(plain, tmp_path, library):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "other.so"]
    subprocess.run(command, input=OTHER_UNICODE[library], text=True, check=True)
    observed = observe(tiny_checkpoint("llama"), env={"LD_PRELOAD": str(tmp_path / "other.so")})
    assert observed[0] != plain[0] and parts_changed(plain, observed) == {"unicode"}


def test_the_release_is_a_hash_of_the_sources_wherever_they_lie(plain, tmp_path):
    copy = tmp_path / "a copy"
    for folder in "src", "kernels":
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "meson.build", copy)

    def digest():
        subprocess.run([ROOT / "src/cli/source_digest.sh", copy, tmp_path / "h", tmp_path / "d"], check=True)
        return re.search(r'"([0-9a-f]{64})"', (tmp_path / "h").read_text())[1]

    digests = [digest()]
    assert "release" in plain[1] and digests[0].encode() in PROGRAM.read_bytes(), (
        "the program is older than its sources"
    )
    for name in "src/sampling/row.c", "kernels/sample_math.h", "kernels/cuda/layers/norm.cu", "meson.build":
        (copy / name).write_text((copy / name).read_text() + "\n")
        digests.append(digest())
    assert len(set(digests)) == len(digests)


NEUTRAL = [
    "--threads 1 --max-num-seqs 3 --max-num-batched-tokens 7 --no-enable-prefix-caching --no-speculation",
    "--threads 3 --enable-prefix-caching --kv-cache-tokens 64 --gpu-memory-utilization 0.5",
    "--max-logprobs 2 --max-queue 1 --max-request-memory 99 --max-connections 9 --client-timeout 99",
    "--stall-timeout 999 --drain-delay 1 --drain-timeout 1 --allowed-origins https://a.example --enable-weight-reload",
    "--served-model-name other --metrics-prefix vllm --metrics-separator _ --log-format json --no-request-log",
    f"--dtype float32 --max-model-len {CONTEXT} --generation-config model --logprobs-mode raw_logprobs",
    "--instruction-set c",
]


@pytest.mark.parametrize(
    "change",
    [
        *(flags(*line.split()) for line in NEUTRAL),
        template_file(CHAT_TEMPLATE),
        reformatted,
        edited("generation_config.json", temperature=0.5),  # which is not used
    ],
)
def test_what_cannot_change_a_reply_leaves_it(plain, model, change):
    assert observe(model, *change(model))[0] == plain[0]


def test_the_order_of_plug_ins_leaves_it(model):
    one, other = (("--logits-processor", built(source)) for source in (PLUGIN, OTHER_PLUGIN))
    assert observe(model, *one, *other)[0] == observe(model, *other, *one)[0]


def test_a_reload_keeps_the_other_parts(model):
    settings = ("--logprobs-mode", "processed", "--enable-weight-reload")
    with Server(model, *settings) as server:
        reply = server.call("/update_weights", {"weight_dir": str(tiny_checkpoint("llama", seed=1))})
    assert reply["system_fingerprint"] == observe(tiny_checkpoint("llama", seed=1), *settings)[0]
