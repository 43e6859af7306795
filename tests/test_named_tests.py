"""How `scripts/test PATH_OR_NAME` finds tests, and what it builds for them."""

import importlib

import pytest
from support.server import BUILD, ROOT


@pytest.fixture
def named(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    module = importlib.import_module("named_tests")
    monkeypatch.setattr(module, "BUILD", BUILD.resolve())
    return module


@pytest.mark.parametrize(
    "name", ["tests/kernels/sampler/test_sample_math.c", "sample_math", "test_philox_known_answers"]
)
def test_a_c_test_goes_by_its_source_its_name_or_a_function(named, name):
    (test,), node_ids = named.find(name, full=False)
    assert (test.name, test.target, node_ids) == ("sample_math", "tests/kernels/sampler/test_sample_math", [])


def test_a_python_test_goes_by_its_path_or_its_function(named, request):
    node_id = f"{request.path}::{request.node.name}"
    assert named.find(request.node.name, full=False) == named.find(request.node.nodeid, full=False) == ([], [node_id])
    assert named.find("tests/api", full=False) == ([], [str(ROOT / "tests/api")])


@pytest.mark.parametrize("name", ["test_nonsense", "test_philox", "tests/support", "tests/absent.py", "README.md", "."])
def test_a_name_that_matches_nothing_is_an_error(named, name):
    with pytest.raises(LookupError, match="is no test's"):
        named.find(name, full=False)


def test_a_python_test_builds_the_server_and_the_probes_but_no_c_test(named):
    targets = set(named.python_targets([str(ROOT / "tests/api/test_stops.py")]))
    assert {"tombola", "tests/unit/text/tokenizer_probe"} <= targets
    assert not targets & {"tombola-cuda.so", *(test.target for test in named.all_c_tests())}
