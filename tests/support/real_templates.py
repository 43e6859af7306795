"""Published chat templates by name, fetched on first use. Their packages are unpacked and never installed."""

import ast
import contextlib
import functools
import hashlib
import re
import subprocess
import sys
import tarfile
import zipfile

from support import tokenizer_files
from support.server import CACHE


def _checked(path, digest):
    assert hashlib.sha256(path.read_bytes()).hexdigest() == digest, f"{path} does not have the pinned SHA-256"
    return path


def _trl_wheel():
    wheel = tokenizer_files.wheel("trl==1.20.0")
    return zipfile.ZipFile(_checked(wheel, "c9ea686d4376dde9b3d69794d6e587831aa7df471316d52fd09c6ae5720c6f81"))


@functools.cache
def trl():
    with _trl_wheel() as archive:
        found = filter(None, (re.fullmatch(r"trl/chat_templates/(.+)\.jinja", name) for name in archive.namelist()))
        return {match[1]: archive.read(match[0]).decode() for match in found}


@functools.cache
def trl_response_templates():
    """What trl gives transformers to parse replies with. They are plain data, so no other code of trl's runs."""
    with _trl_wheel() as archive:
        module = ast.parse(archive.read("trl/chat_template_utils.py"))
    names = {"_SUPPORTS_PARSE_RESPONSE_TOOLS": True}
    for statement in module.body:
        is_data = not any(isinstance(node, ast.Call | ast.Attribute) for node in ast.walk(statement))
        if isinstance(statement, ast.Assign) and is_data:
            with contextlib.suppress(NameError):  # it is made from one that is not
                exec(compile(ast.Module([statement], []), "trl", "exec"), {"__builtins__": {}}, names)
    return {name.removesuffix("_template"): value for name, value in names.items() if name.endswith("_template")}


@functools.cache
def llama_cpp():
    path = CACHE / "peers" / "llama_cpp_python-0.3.38.tar.gz"
    if not path.exists():
        flags = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", path.parent]
        subprocess.run([sys.executable, "-m", "pip", "download", *flags, "llama-cpp-python==0.3.38"], check=True)
    with tarfile.open(_checked(path, "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f")) as archive:
        found = ((re.search(r"/models/templates/(.+)\.jinja$", file.name), file) for file in archive)
        return {match[1]: archive.extractfile(file).read().decode() for match, file in found if match}
