"""Each overlay on a real control plane, in a namespace with a quota and the restricted policy. No kubelet runs."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest
from support.api import wait_until
from support.deployment import DOCKER, free_port, run, tools

pytestmark = pytest.mark.full

QUOTA = "requests.cpu=99,limits.cpu=99,requests.memory=1Ti,limits.memory=1Ti,requests.nvidia.com/gpu=8"
CONTROLLERS = "deployment,replicaset,job,resourcequota,serviceaccount"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    programs, folder = tools("--full").parent / "kubernetes/bin", tmp_path_factory.mktemp("cluster")
    if not (programs / "kube-apiserver").exists():
        pytest.skip("the overlays are NOT applied: Kubernetes is taken from conda-forge, with micromamba")
    store, peers, port = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
    key, tokens, config = folder / "key.pem", folder / "tokens.csv", folder / "kubeconfig"
    run("openssl", "genrsa", "-out", key, 2048)
    tokens.write_text("token,admin,1,system:masters\n")
    client = [programs / "kubectl", "--kubeconfig", config, "--cache-dir", folder / "cache"]
    run(*client, "config", "set-cluster", "here", f"--server=https://127.0.0.1:{port}", "--insecure-skip-tls-verify")
    run(*client, "config", "set-credentials", "admin", "--token=token")
    run(*client, "config", "set-context", "here", "--cluster=here", "--user=admin")
    run(*client, "config", "use-context", "here")

    def start(name, **flags):
        words = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        log = cleanup.enter_context((folder / f"{name}.log").open("w"))
        process = cleanup.enter_context(subprocess.Popen([programs / name, *words], cwd=folder, stderr=log))
        cleanup.callback(process.kill)

    with ExitStack() as cleanup:
        start("etcd", listen_client_urls=store, advertise_client_urls=store, listen_peer_urls=peers)
        start(
            "kube-apiserver",
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            cert_dir=folder,
            token_auth_file=tokens,
            service_account_issuer="here",
            service_account_key_file=key,
            service_account_signing_key_file=key,
        )
        wait_until(lambda: subprocess.run([*client, "get", "--raw", "/readyz"], capture_output=True).returncode == 0)
        start("kube-controller-manager", kubeconfig=config, controllers=CONTROLLERS, leader_elect=False, secure_port=0)
        yield lambda *words: run(*client, *words)


@pytest.mark.parametrize(
    "overlay, n_pods, image, n_gpus",
    [("cpu", 1, "cpu", None), ("gpu", 1, "cuda", "1"), ("gateway", 1, "cuda", "1"), ("batch", 4, "cpu", None)],
)
def test_an_overlay_gets_its_pods(kubectl, overlay, n_pods, image, n_gpus):
    if overlay == "gateway":
        if "INFERENCE_POOL_CRD" not in os.environ:
            pytest.skip("the InferencePool is NOT applied: set INFERENCE_POOL_CRD to the extension's definition of it")
        kubectl("apply", "-f", os.environ["INFERENCE_POOL_CRD"])
        kubectl("wait", "--for=condition=Established", "-f", os.environ["INFERENCE_POOL_CRD"])

    def listed(kind):
        return json.loads(kubectl("-n", overlay, "get", kind, "-o", "json"))["items"]

    def refusals():
        return [event["message"] for event in listed("events") if event["reason"] == "FailedCreate"]

    kubectl("create", "namespace", overlay)
    kubectl(
        "label", "namespace", overlay, *(f"pod-security.kubernetes.io/{how}=restricted" for how in ("enforce", "warn"))
    )
    kubectl("-n", overlay, "create", "quota", "quota", f"--hard={QUOTA}")
    wait_until(lambda: listed("quota")[0]["status"].get("used") and listed("serviceaccounts"))
    kubectl("-n", overlay, "apply", "--warnings-as-errors", "--validate=strict", "-k", DOCKER / "kubernetes" / overlay)
    wait_until(lambda: len(listed("pods")) == n_pods or refusals())
    assert not refusals()
    for pod in listed("pods"):
        (container,) = pod["spec"]["containers"]
        assert {each["image"] for each in [container, *pod["spec"].get("initContainers", [])]} == {f"tombola:{image}"}
        assert container["resources"]["limits"].get("nvidia.com/gpu") == n_gpus
        assert ("--metrics-prefix=vllm" in container["args"]) == (overlay == "gateway")
