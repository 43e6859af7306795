"""The files of docker/ and packaging/, checked as far as they can be without a container engine or a cluster."""

import re
import shlex
import subprocess
from string import Template

import pytest
import yaml
from support.checkpoints import tiny_checkpoint
from support.deployment import DOCKER, compose_services, instruction, run, tools
from support.server import PROGRAM, ROOT, TIMEOUT, Server

MANIFEST_FILES = [path for path in DOCKER.glob("kubernetes/ba*/*") if path.name != "kustomization.yaml"]
MANIFESTS = {manifest["kind"]: manifest for manifest in (yaml.safe_load(path.read_text()) for path in MANIFEST_FILES)}
POD = MANIFESTS["Deployment"]["spec"]["template"]
(CONTAINER,), (PULL,) = POD["spec"]["containers"], POD["spec"]["initContainers"]
(SHARD,) = MANIFESTS["Job"]["spec"]["template"]["spec"]["containers"]
SERVICES = compose_services()
UNIT = (ROOT / "packaging/tombola.service").read_text()

COMMANDS = {
    "CPU image": instruction("cpu", "ENTRYPOINT") + instruction("cpu", "CMD"),
    "CUDA image": instruction("cuda", "ENTRYPOINT") + instruction("cuda", "CMD"),
    "compose pull": SERVICES["pull"]["entrypoint"] + SERVICES["pull"]["command"],
    "compose replica": instruction("cpu", "ENTRYPOINT") + SERVICES["replica-1"]["command"],
    "Kubernetes pull": PULL["command"] + PULL["args"],
    "Kubernetes replica": instruction("cuda", "ENTRYPOINT") + CONTAINER["args"],
    "systemd": shlex.split(
        Template(re.search(r"^ExecStart=/usr/bin/(.*)", UNIT, re.MULTILINE)[1]).substitute(
            TOMBOLA_MODEL=re.search(r"TOMBOLA_MODEL=(\S+)", UNIT)[1], TOMBOLA_FLAGS=""
        )
    ),
}


def drain_seconds(name):
    return sum(map(int, re.findall(r"--drain-(?:delay|timeout)[= ](\d+)", " ".join(COMMANDS[name]))))


def test_hadolint_finds_nothing():
    run(tools() / "hadolint", "--failure-threshold", "style", DOCKER / "Dockerfile.cpu", DOCKER / "Dockerfile.cuda")


def test_the_compose_files_fit_their_schema():
    files = [DOCKER / "compose.yaml", DOCKER / "compose.cuda.yaml"]
    run(tools() / "check-jsonschema", "--builtin-schema", "vendor.compose-spec", *files)


def test_the_manifests_fit_their_schemas():
    output = run(tools() / "kubernetes-validate", "--strict", *MANIFEST_FILES)
    assert output.count(" passed ") == len(MANIFEST_FILES), output  # an unknown kind is only a warning


@pytest.mark.parametrize("name", COMMANDS)
def test_the_program_accepts_the_command(name, tmp_path):
    """It gets as far as looking for the model. A mistake on the command line would exit with 2."""
    arguments = COMMANDS[name][COMMANDS[name].index("tombola") + 1 :]
    environment = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([PROGRAM, *arguments], env=environment, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 1 and "HF_HUB_OFFLINE" in done.stderr, done.stderr


def test_the_jobs_shards_make_up_the_whole(tmp_path):
    requests = "".join(f'{{"prompt": "{i}", "max_tokens": 3}}\n' for i in range(9))
    (tmp_path / "requests.jsonl").write_text(requests)
    program = [PROGRAM, SHARD["command"][-1], tiny_checkpoint("llama"), "--served-model-name", "tiny"]
    for shard in range(MANIFESTS["Job"]["spec"]["completions"]):
        flags = [flag for flag in SHARD["args"][1:] if not flag.startswith("--revision")]
        run(*program, *(flag.replace("$(SHARD)", str(shard)).replace("/data", str(tmp_path)) for flag in flags))
    joined = "".join(path.read_text() for path in sorted(tmp_path.glob("results-*.jsonl")))
    assert joined.count("\n") >= 9 and joined == run(*program, "-i", tmp_path / "requests.jsonl", "-o", "-")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_health_check_needs_no_key(device):
    with Server(tiny_checkpoint("llama"), env={"TOMBOLA_API_KEY": "secret"}) as server:
        check = [part.replace("http://127.0.0.1:8000", server.url) for part in instruction(device, "HEALTHCHECK")]
        assert check != instruction(device, "HEALTHCHECK")
        run(*check)
        assert subprocess.run([part.replace("/health", "/v1/models") for part in check]).returncode != 0


def test_nothing_kills_a_replica_that_drains():
    assert 0 < drain_seconds("compose replica") < int(SERVICES["replica-1"]["stop_grace_period"].removesuffix("s"))
    assert 0 < drain_seconds("systemd") < int(re.search(r"TimeoutStopSec=(\d+)", UNIT)[1])
    probe = CONTAINER["livenessProbe"]
    soonest_restart = probe["periodSeconds"] * (probe["failureThreshold"] - 1)
    assert 0 < drain_seconds("Kubernetes replica") < POD["spec"]["terminationGracePeriodSeconds"] < soonest_restart


def test_the_manifests_name_the_same_pods():
    labels = POD["metadata"]["labels"]
    assert MANIFESTS["Service"]["spec"]["selector"] == labels
    assert MANIFESTS["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    target = MANIFESTS["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == MANIFESTS[target["kind"]]["metadata"]["name"]


def test_the_autoscaler_follows_a_metric_that_the_server_has():
    page = (ROOT / "docs/deployment.md").read_text()
    (rule,) = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["rules"]
    (metric,) = MANIFESTS["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]
    with Server(tiny_checkpoint("llama")) as server:
        assert server.metric(re.search(r"\(tombola\|vllm\):(\w+)", rule["seriesQuery"])[1]) == 0


def test_compose_leaves_an_unset_key_unset():
    """A name with no value is passed on only if it is set, while ${TOMBOLA_API_KEY} would become an empty key."""
    assert [SERVICES[name]["environment"]["TOMBOLA_API_KEY"] for name in ("replica-1", "replica-2")] == [None, None]
