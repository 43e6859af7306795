"""Requests made from api/openapi.yaml, valid and not, get no 5xx and no reply that it does not describe."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import ROOT

# Left out: positive_data_acceptance, since the model decides some ranges.
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "refuses_invalid_bodies",
    "unsupported_method",
    "fits_the_contract",
]


@pytest.mark.parametrize(
    ("phases", "n_examples"), [("fuzzing", 30), pytest.param("examples,coverage,fuzzing", 200, marks=pytest.mark.full)]
)
def test_generated_requests(server, tmp_path, phases, n_examples):
    command = [Path(sys.executable).with_name("schemathesis"), "run", server.url + "/openapi.yaml", "--url", server.url]
    command += ["--phases", phases, "--max-examples", str(n_examples), "--checks", ",".join(CHECKS), "--seed", "1"]
    command += ["--generation-database", "none", "--suppress-health-check", "all", "--request-timeout", "120"]
    command += ["--no-shrink", "--max-redirects", "0", "--continue-on-failure"]
    hooks = {"PYTHONPATH": str(ROOT / "tests"), "SCHEMATHESIS_HOOKS": "contract.fuzz_hooks", "no_proxy": "*"}
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | hooks, capture_output=True, text=True, timeout=1200)
    assert run.returncode == 0, run.stdout + run.stderr
    statuses = collections.Counter(tuple(json.loads(line)) for line in (tmp_path / "statuses.jsonl").open())
    for path in ("/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"):
        assert statuses[path, 200] >= 5, f"too few requests reached the model: {statuses}"
