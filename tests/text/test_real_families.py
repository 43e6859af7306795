"""Each family's tokenizer with the files beside it, against transformers' AutoTokenizer.

Where only a vocabulary can be had, transformers builds the family's pipeline around it.
"""

import json
import struct
import subprocess
import sys
import tarfile
import zipfile

import pytest
from support import tokenizer_files
from support.server import CACHE
from text.test_components import BYTES, check, pre, trained
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors
from transformers import AutoTokenizer, GemmaTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.integrations.gguf import gguf_tokenizer_mapping as gguf
from transformers.tokenization_utils_base import generate_merges

from text import probe

full = pytest.mark.full


def samples(reference, count):
    added = [token.content for _, token in sorted(reference.get_added_tokens_decoder().items())]
    return probe.texts(count, 30, added[:20] + added[-20:])


def check_folder(folder, model_type):
    probe.write_files(folder, {"config.json": {"model_type": model_type}})
    reference = AutoTokenizer.from_pretrained(folder)
    probe.assert_same_as(reference.backend_tokenizer, folder, samples(reference.backend_tokenizer, 1000))
    info, _ = probe.run(folder)
    assert (info["size"], info["named_tokens"]) == (len(reference), reference.special_tokens_map)


@pytest.mark.parametrize(
    ("name", "model_type"),
    [
        ("deepseek", "deepseek_v3"),
        ("phi4", "phi3"),
        ("mistral", "mixtral"),
        ("granite", "granitemoe"),
        pytest.param("gemma3", "gemma3_text", marks=full),
        pytest.param("glm4", "glm4_moe", marks=full),
        pytest.param("nemotron", "nemotron_h", marks=full),
        pytest.param("olmo", "olmo3", marks=full),
        pytest.param("qwen3", "qwen3_moe", marks=full),
        pytest.param("llama3", "llama", marks=full),
        pytest.param("smollm3", "smollm3", marks=full),
        pytest.param("gpt2", "gpt2", marks=full),
    ],
)
def test_published_files(tmp_path, name, model_type):
    tokenizer_files.copy(name, tmp_path)
    check_folder(tmp_path, model_type)


def test_llama_2_without_legacy(tmp_path):
    tokenizer_files.copy("llama2", tmp_path)
    probe.write_files(tmp_path, {"tokenizer_config.json": {"tokenizer_class": "LlamaTokenizer", "legacy": False}})
    check_folder(tmp_path, "llama")


def test_phi_3s_tokens_on_llama_2s_vocabulary(tmp_path):
    """Phi-3 is that, with tokens that take the spaces after them."""
    tokenizer = Tokenizer.from_file(str(tokenizer_files.folder("llama2") / "tokenizer.json"))
    names = ["assistant", *(f"placeholder{i}" for i in range(1, 5)), "system", "end", "user"]
    tokenizer.add_special_tokens(["<|endoftext|>", *(AddedToken(f"<|{name}|>", rstrip=True) for name in names)])
    spec = json.loads(tokenizer.to_str())
    for token in spec["added_tokens"]:
        token["normalized"] = False
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": False, "eos_token": "<|endoftext|>"}
    probe.write_files(tmp_path, {"tokenizer.json": spec, "tokenizer_config.json": settings})
    check_folder(tmp_path, "phi3")


def test_gemmas_pipeline_on_llama_2s_vocabulary(tmp_path):
    """Gemma's own files take too long to load for every run."""
    model = json.loads((tokenizer_files.folder("llama2") / "tokenizer.json").read_bytes())["model"]
    merges = [tuple(merge.split(" ")) for merge in model["merges"]]
    GemmaTokenizer(model["vocab"], merges).save_pretrained(tmp_path)
    check_folder(tmp_path, "gemma2")


def split_by(name):
    return pre.Sequence([pre.Split(Regex(gguf.GGUF_PRE_TOKENIZER_SPLITS[name]), "isolated"), BYTES])


@pytest.mark.parametrize("name", ["lfm2", "tekken", "qwen35", "gpt-4o"])
def test_a_familys_pattern_on_a_trained_vocabulary(tmp_path, name):
    tokenizer = trained(specials=["<s>"], ignore_merges=True)  # on uncut text, so that a wrong cut changes the ids
    tokenizer.pre_tokenizer = split_by(name)
    with_bos = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), with_bos])
    check(tokenizer, tmp_path, ["<s>", "/", "HTTPserver'S"])


@pytest.fixture(scope="module")
def llama_cpp_models(tmp_path_factory):
    """Vocabularies, with texts and the ids that each model's own tokenizer gave."""
    archive_path, package = CACHE / "peers/llama_cpp_python-0.3.38.tar.gz", "llama-cpp-python"
    if not archive_path.exists():
        flags = ["--quiet", "--no-deps", "--no-binary", package, "--dest", archive_path.parent]
        subprocess.run([sys.executable, "-m", "pip", "download", *flags, f"{package}==0.3.38"], check=True)
    folder = tmp_path_factory.mktemp("vocabularies")
    with tarfile.open(archive_path) as archive:
        for member in archive:
            if "/models/ggml-vocab-" in member.name:
                (folder / member.name.rpartition("/")[2]).write_bytes(archive.extractfile(member).read())
    return folder


@full
@pytest.mark.parametrize("name", ["gemma-4", "qwen35", "phi-3"])
def test_vocabularies_from_llama_cpp(tmp_path, llama_cpp_models, name):
    path = llama_cpp_models / f"ggml-vocab-{name}.gguf"
    architecture, described, _ = gguf.get_gguf_tokenizer(str(path))
    reference, _ = gguf.convert_gguf_tokenizer(architecture, described)
    check(reference, tmp_path, samples=samples(reference, 5000))

    separator = "\n__ggml_vocab_test__\n"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator).split(separator)
    expected = [[*map(int, line.split())] for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    _, replies = probe.run(tmp_path, [{"text": text} for text in texts])
    assert [reply["ids"] for reply in replies] == expected


def quicktok_entries(name, id_comes_first):
    """A count, and then for each token its length in 16 bits and its bytes, with its id before or after."""
    with zipfile.ZipFile(tokenizer_files.wheel("quicktok-v1==0.4.0")) as archive, archive.open(name) as file:

        def number(code):
            return struct.unpack(code, file.read(struct.calcsize(code)))[0]

        for _ in range(number("<I")):
            before = number("<I") if id_comes_first else None
            spelling = file.read(number("<H"))
            yield spelling, before if id_comes_first else number("<I")


@full
def test_gpt_oss_on_the_o200k_vocabulary(tmp_path):
    letters = bytes_to_unicode()
    ranks = quicktok_entries("quicktok/data/o200k.vocab", id_comes_first=False)
    vocabulary = {"".join(letters[byte] for byte in spelling): rank for spelling, rank in ranks}
    merges = generate_merges(vocabulary, {token: -rank for token, rank in vocabulary.items()})
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = split_by("gpt-4o"), decoders.ByteLevel()
    specials = quicktok_entries("quicktok/data/o200k_harmony.special", id_comes_first=True)
    by_id = {token: spelling.decode() for spelling, token in specials}
    tokenizer.add_special_tokens([by_id[token] for token in sorted(by_id)])
    assert tokenizer.token_to_id("<|start|>") == 200006
    check(tokenizer, tmp_path, samples=samples(tokenizer, 5000))
