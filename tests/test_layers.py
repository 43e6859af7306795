"""Includes point one way."""

import re

import pytest
from support.server import ROOT

SEAM = {"base", "kernels"}
MAY_INCLUDE = {
    "base": set(),
    "kernels": {"base"},
    "kernels/cpu": SEAM,
    "kernels/cuda": SEAM,
    "text": {"base"},
    "grammar": {"base", "text"},
    "weights": SEAM,
    "model": SEAM | {"weights"},
    "hub": {"base", "weights", "model"},
    "sampling": SEAM | {"text", "grammar", "api"},
    "engine": SEAM | {"text", "grammar", "sampling", "model"},
    "server": {"base", "text", "grammar", "sampling", "engine"},
    "cli": SEAM | {"hub", "text", "sampling", "model", "engine", "server"},
}
LIBRARY_OWNERS = {"cuda": "kernels/cuda", "cublas": "kernels/cuda", "microhttpd": "server", "curl/": "hub"}


def layer_of(path):
    parts = path.removeprefix("src/").split("/")
    if parts[0] == "kernels" and len(parts) > 2:
        return "/".join(parts[:2])
    return parts[0]


def forbidden_includes(path, source):
    layer = layer_of(path)
    ours = re.findall(r'^\s*#\s*include "(.+)"', source, re.MULTILINE)
    libraries = re.findall(r"^\s*#\s*include <(.+)>", source, re.MULTILINE)
    return [name for name in ours if layer_of(name) not in MAY_INCLUDE[layer] | {layer}] + [
        name
        for name in libraries
        for start, owner in LIBRARY_OWNERS.items()
        if name.startswith(start) and layer != owner
    ]


def test_no_source_has_a_forbidden_include():
    sources = [
        path for folder in ("src", "kernels") for path in (ROOT / folder).rglob("*.[ch]*") if path.suffix != ".html"
    ]
    assert len(sources) > 50
    found = {str(path): forbidden_includes(str(path.relative_to(ROOT)), path.read_text()) for path in sources}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("src/server/a.c", '#include "model/model.h"'),
        ("src/engine/a.c", '#include "kernels/cpu/pool.h"'),
        ("src/base/a.c", '#include "cli/options.h"'),
        ("src/engine/a.c", "#include <cuda_runtime_api.h>"),
    ],
)
def test_the_check_can_fail(path, line):
    assert forbidden_includes(path, line)
