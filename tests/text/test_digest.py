"""The digest follows all that can change ids or text, and not how the files are written."""

import copy
import ctypes
import json
from ctypes.util import find_library

from text import probe

FILES = {
    "tokenizer.json": {
        "added_tokens": [{"id": 7, "content": "<s>", "special": True, "normalized": False}],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "a+"}, "behavior": "Isolated", "invert": False},
        "decoder": {"type": "Fuse"},
        "model": {
            "type": "BPE",
            "vocab": {"a": 0, "b": 1, "ab": 2, "ba": 3, "c": 4, "d": 5, "<0x41>": 6},
            "merges": ["a b", "b a"],
        },
    },
    "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "c"},
    "chat_template.jinja": "one\ntwo",
}
WITH_BOS = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"ids": [7]}},
}
CHANGES = [
    ("tokenizer.json", "model", "vocab", FILES["tokenizer.json"]["model"]["vocab"] | {"c": 5, "d": 4}),
    ("tokenizer.json", "model", "merges", ["b a", "a b"]),
    ("tokenizer.json", "model", "unk_token", "d"),
    *[("tokenizer.json", "model", flag, True) for flag in ["fuse_unk", "ignore_merges", "byte_fallback"]],
    ("tokenizer.json", "added_tokens", 0, "special", False),
    *[("tokenizer.json", "added_tokens", 0, flag, True) for flag in ["lstrip", "rstrip", "single_word", "normalized"]],
    ("tokenizer.json", "normalizer", "type", "NFD"),
    ("tokenizer.json", "pre_tokenizer", "pattern", "Regex", "b+"),
    ("tokenizer.json", "post_processor", WITH_BOS),
    ("tokenizer.json", "decoder", "type", "ByteFallback"),
    *[("tokenizer_config.json", f"{role}_token", "d") for role in ["bos", "eos", "pad", "unk"]],
    ("tokenizer_config.json", "image_token", "<s>"),
    ("tokenizer_config.json", "added_tokens_decoder", {"8": {"content": "new"}}),
    ("tokenizer_config.json", "split_special_tokens", True),
    ("tokenizer_config.json", "tokenizer_class", "LlamaTokenizer"),
    ("chat_template.jinja", "one two"),
    ("additional_chat_templates/tool_use.jinja", "tools"),
]


def digest(folder, files):
    return probe.run(probe.write_files(folder, files))[0]["digest"]


def changed(*path_and_value):
    *path, key, value = path_and_value
    files = place = copy.deepcopy(FILES)
    for step in path:
        place = place[step]
    place[key] = value
    return files


def test_each_change_gives_another_digest(tmp_path):
    seen = {digest(tmp_path / "plain", FILES): "no change"}
    for i, change in enumerate(CHANGES):
        assert seen.setdefault(digest(tmp_path / str(i), changed(*change)), change) == change


def test_the_same_content_written_otherwise_has_the_same_digest(tmp_path):
    files = changed("tokenizer.json", "model", "merges", [["a", "b"], ["b", "a"]])
    files["tokenizer_config.json"] |= {"bos_token": {"__type": "AddedToken", "content": "<s>"}, "model_max_length": 9}
    for name, contents in files.items():
        text = contents if isinstance(contents, str) else json.dumps(contents, indent=3, sort_keys=True)
        files[name] = "\ufeff" + text.replace("\n", "\r\n").replace('"ab"', '"\\u0061b"')
    assert digest(tmp_path / "resaved", files) == digest(tmp_path / "plain", FILES)


def test_the_unicode_versions_are_those_of_the_libraries(tmp_path):
    utf8proc, pcre2 = (ctypes.CDLL(find_library(name)) for name in ["utf8proc", "pcre2-8"])
    utf8proc.utf8proc_unicode_version.restype = ctypes.c_char_p
    of_pcre2, unicode_version = ctypes.create_string_buffer(24), 10
    pcre2.pcre2_config_8(unicode_version, of_pcre2)
    info, _ = probe.run(probe.write_files(tmp_path, FILES))
    assert info["unicode"] == [utf8proc.utf8proc_unicode_version().decode(), of_pcre2.value.decode()]
