"""Includes point one way: between layers, between the rooms of a folder, and between modules.

A room is a subfolder, or the folder's own files. A module is the files of one stem, such as x.c with x.h.
"""

import graphlib
import re
from pathlib import PurePosixPath

import pytest
from support.server import ROOT

SEAM = {"base", "kernels"}
MAY_INCLUDE = {
    "base": set(),
    "kernels": {"base"},
    "kernels/cpu": SEAM,
    "kernels/cuda": SEAM,
    "text": {"base", "weights"},
    "grammar": {"base", "text"},
    "weights": SEAM,
    "model": SEAM | {"weights"},
    "hub": {"base", "weights", "model"},
    "sampling": SEAM | {"text", "grammar", "api"},
    "engine": SEAM | {"text", "grammar", "sampling", "model"},
    "server": {"base", "text", "grammar", "sampling", "engine"},
    "cli": SEAM | {"hub", "weights", "text", "sampling", "model", "engine", "server"},
}
# A room may include those to the right of it, and none that shares its rank. "." is the folder's own files.
ROOMS = {
    "src/cli": ". > batch terminal",
    "src/server": ". > routes > call > fields http > chat",
    "src/server/chat": ". > dialects",
    "src/engine": ". > adapters draft > schedule > cache > request",
    "src/grammar": ". > schema match > automata > core",
    "src/text": "template > .",
    "src/weights": "gguf quantized > .",
    "src/model": "adapter > . > gguf > families build > spec",
    "kernels/cpu": ". > sampler > runtime simd",
    "kernels/cuda": ". > attention layers product sampler > device",
}
LIBRARY_OWNERS = {
    "cuda": "kernels/cuda",
    "cublas": "kernels/cuda",
    "microhttpd": "src/server/http",
    "curl/": "src/hub src/cli/terminal",
    "histedit": "src/cli/terminal",
}


def path_of(name):
    return PurePosixPath(name if name.startswith(("kernels/", "api/")) else f"src/{name}")


def includes_of(sources):
    """(includer, included) for each include of one of our own files."""
    for path, text in sources.items():
        for name in re.findall(r'^\s*#\s*include "(.+)"', text, re.MULTILINE):
            yield PurePosixPath(path), path_of(name)


def layer_of(path):
    if path.parts[0] == "src":
        return path.parts[1]
    return "/".join(path.parent.parts[:2])


def room_of(path, folder):
    parts = path.relative_to(folder).parts
    return parts[0] if len(parts) > 1 else "."


def ranks_in(folder):
    ranks = ROOMS.get(str(folder), ".").split(">")
    return {room: rank for rank, rooms in enumerate(ranks) for room in rooms.split()}


def layer_faults(sources):
    for path, included in includes_of(sources):
        if layer_of(included) not in MAY_INCLUDE[layer_of(path)] | {layer_of(path)}:
            yield f"{path} includes {included}"


def library_faults(sources):
    for path, text in sources.items():
        for name in re.findall(r"^\s*#\s*include <(.+)>", text, re.MULTILINE):
            for start, owners in LIBRARY_OWNERS.items():
                if name.startswith(start) and not any(path.startswith(f"{owner}/") for owner in owners.split()):
                    yield f"{path} includes <{name}>"


def undeclared_rooms(sources):
    for path in map(PurePosixPath, sources):
        for folder in path.parents:
            if len(folder.parts) >= 2 and room_of(path, folder) not in ranks_in(folder):
                yield f"ROOMS has no place for {path} in {folder}"


def room_faults(sources):
    for path, included in includes_of(sources):
        if layer_of(path) != layer_of(included):
            continue
        folder = next(folder for folder in path.parents if folder in included.parents)
        ranks, own, other = ranks_in(folder), room_of(path, folder), room_of(included, folder)
        if own != other and {own, other} <= ranks.keys() and ranks[own] >= ranks[other]:
            yield f"{path} includes {included}"


def module_cycles(sources):
    """Each cycle that it reports is broken, so that the next one shows."""
    graph = {}
    for path, included in includes_of(sources):
        own, other = str(path.with_suffix("")), str(included.with_suffix(""))
        if own != other:
            graph.setdefault(own, []).append(other)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            yield " > ".join(cycle)
            graph[cycle[0]] = [other for other in graph[cycle[0]] if other != cycle[1]]


CHECKS = [layer_faults, library_faults, undeclared_rooms, room_faults, module_cycles]


@pytest.fixture(scope="module")
def sources():
    suffixes = {".c", ".h", ".cu", ".cuh"}
    paths = sorted(path for top in ("src", "kernels") for path in (ROOT / top).rglob("*") if path.suffix in suffixes)
    assert len(paths) > 50
    return {str(path.relative_to(ROOT)): path.read_text() for path in paths}


def test_every_include_is_a_whole_path(sources):
    """The other checks go by the name, so one that is relative to its file would slip past them."""
    names = {included for _, included in includes_of(sources)}
    assert len(names) > 50
    assert [name for name in names if ".." in name.parts or not (ROOT / name).is_file()] == []


@pytest.mark.parametrize("check", CHECKS)
def test_the_sources_pass(sources, check):
    assert list(check(sources)) == []


@pytest.mark.parametrize(
    ("check", "includes"),
    [
        (layer_faults, {"src/server/a.c": '"model/model.h"'}),
        (layer_faults, {"src/engine/a.c": '"kernels/cpu/runtime/pool.h"'}),
        (layer_faults, {"src/base/a.c": '"cli/options.h"'}),
        (layer_faults, {"kernels/cpu/sampler/a.c": '"kernels/cuda/device/gpu.h"'}),
        (library_faults, {"src/engine/a.c": "<cuda_runtime_api.h>"}),
        (library_faults, {"src/server/routes/a.c": "<microhttpd.h>"}),
        (undeclared_rooms, {"src/server/attic/a.c": "<stdio.h>"}),
        (undeclared_rooms, {"src/base/attic/a.c": "<stdio.h>"}),
        (room_faults, {"src/engine/cache/a.c": '"engine/schedule/job.h"'}),
        (room_faults, {"src/engine/cache/a.c": '"engine/batch.h"'}),
        (room_faults, {"src/engine/draft/a.c": '"engine/adapters/shelf.h"'}),
        (room_faults, {"src/server/chat/dialects/a.c": '"server/chat/prompt.h"'}),
        (room_faults, {"src/server/chat/dialects/a.c": '"server/fields/fields.h"'}),
        (module_cycles, {"src/base/a.c": '"base/b.h"', "src/base/b.h": '"base/a.h"'}),
        (module_cycles, {"src/base/a.c": '"base/b.h"', "src/base/b.c": '"base/c.h"', "src/base/c.c": '"base/a.h"'}),
    ],
)
def test_each_check_can_fail(check, includes):
    faulty = {path: f"#include {name}\n" for path, name in includes.items()}
    assert [each for each in CHECKS if list(each(faulty))] == [check]
