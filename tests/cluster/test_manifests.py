"""What the API server makes of the chart, the examples and users' mistakes."""

import json

import pytest
from rig import TOKEN_SECRET, VALUES, soon

from harness.control_plane import (
    CHART,
    LEASES,
    NODES,
    REPORTS,
    SERVICES,
    ApiError,
    model_service,
)
from harness.product import ROOT

DRY_RUN = ("kubectl", "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors")

EVERYTHING = {
    "image": {"repository": "example.com/cotenant", "tag": 7, "pullSecrets": [{"name": "pull"}]},
    "gpu": {"count": 4},
    "jobs": {"namespaces": ["default"]},
    "server": {
        "host": "::",
        "tokenSecret": "clients",
        "priorityClassName": "system-node-critical",
        "config": {"training": {"grace_s": 60}},
    },
    "service": {"type": "LoadBalancer"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}

# The Prometheus Operator's own definition is not at hand, so this one checks only the outline.
MONITORS = {
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def render(rig, values):
    arguments = ("template", "second", CHART, "--values=-")
    return rig.plane.run("helm", *arguments, text=json.dumps(values))


def test_every_rendered_manifest_is_accepted(rig):
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    rig.plane.request("POST", definitions, MONITORS)
    established = ("wait", "--for=condition=Established", "crd", MONITORS["metadata"]["name"])
    rig.plane.run("kubectl", *established)
    for values, count in (({}, 18), (EVERYTHING, 23)):
        manifests = render(rig, values)
        assert rig.plane.run(*DRY_RUN, "-f-", text=manifests).count("created") == count
    assert '"nvidia.com/gpu":4' in manifests
    assert manifests.count("kind: cuda") == 4
    assert "unready_delay_s: 5" in manifests


def test_by_default_no_other_pod_may_infer_or_read_status_and_an_upgrade_keeps_the_token(rig):
    assert len(rig.token) > 40
    for path, body in (("/cotenant/status", None), ("/v2/models/double/infer", {"inputs": []})):
        assert rig.call("a", path, body, {"Authorization": ""})[0] == 401
    assert rig.call("a", "/cotenant/status")[0] == 200
    policies = "/apis/networking.k8s.io/v1/namespaces/cotenant/networkpolicies"
    rules = rig.plane.objects(policies)["cotenant-server"]["spec"]["ingress"]
    open_to_all = [port["port"] for rule in rules if "from" not in rule for port in rule["ports"]]
    assert open_to_all == [8000, 8001]

    rig.plane.run("helm", "upgrade", "cotenant", CHART, "--values=-", text=json.dumps(VALUES))
    assert rig.stored_token() == rig.token


def test_the_token_may_be_the_users_own_or_none(rig):
    own = render(rig, {"server": {"tokenSecret": "clients"}})
    assert 'secretName: "clients"' in own and "kind: Secret" not in own
    anonymous = render(rig, {"server": {"allowAnonymous": True}})
    assert "--token-file" not in anonymous and "NetworkPolicy" not in anonymous


def test_a_mistaken_value_is_named(rig):
    with pytest.raises(RuntimeError, match="namespace"):
        render(rig, {"jobs": {"namespace": ["training"]}})


def test_the_examples_are_accepted_and_their_pods_are_restricted(rig):
    plane = rig.plane
    assert "created" in plane.run(*DRY_RUN, "-f", ROOT / "deploy/modelservice.yaml")
    runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
    plane.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    soon(lambda: plane.objects("/api/v1/namespaces/training/serviceaccounts"), "its account")
    pods = "/api/v1/namespaces/training/pods?dryRun=All"
    for name in ("job.yaml", "job-gpu.yaml"):
        job = json.loads(plane.run(*DRY_RUN, "-ojson", "-f", ROOT / "deploy/jobs" / name))
        pod = {"metadata": {"name": "trial"}, "spec": job["spec"]["template"]["spec"]}
        assert plane.request("POST", pods, pod)["kind"] == "Pod"
    pod["spec"]["hostIPC"] = True
    with pytest.raises(ApiError, match="violates PodSecurity"):
        plane.request("POST", pods, pod)


@pytest.mark.parametrize(
    "spec",
    [
        {"path": "/etc/model.onnx"},
        {"path": "a/../../model.onnx"},
        {"sampleInputs": "../in.json"},
        {"sloMs": 0},
        {"sloMs": "100ms"},
        {"percentile": 100},
        {"minReplicas": 0},
        {"modelName": "a/b"},
        {"slo_ms": 100},
    ],
    ids=str,
)
def test_a_bad_model_service_is_refused_by_field(rig, spec):
    with pytest.raises(ApiError, match=f"spec.{next(iter(spec))}"):
        rig.plane.request("POST", f"{SERVICES}?fieldValidation=Strict", model_service("x", **spec))


def test_a_server_may_write_only_what_concerns_its_own_node(rig):
    token = rig.server("a").token()

    def refusal(method, path, body=None):
        try:
            rig.plane.request(method, f"{path}?dryRun=All", body, token)
        except ApiError as error:
            return str(error)

    def capacity(name):
        return {"status": {"capacity": {name: "1"}}}

    assert refusal("PATCH", f"{NODES}/a/status", capacity("cotenant.dev/share")) is None
    assert "its own node" in refusal("PATCH", f"{NODES}/b/status", capacity("cotenant.dev/share"))
    assert "its own node" in refusal("PATCH", f"{REPORTS}/b/status", {"status": {"jobs": 9}})
    assert "its own node" in refusal("POST", LEASES, {"metadata": {"name": "cotenant-operator"}})
    assert "only the capacity" in refusal("PATCH", f"{NODES}/a/status", capacity("cpu"))
    labels = {"metadata": {"labels": {"new": "label"}}}
    assert "only the capacity" in refusal("PATCH", f"{NODES}/a/status", labels)
    assert "forbidden" in refusal("GET", TOKEN_SECRET)
    assert "forbidden" in refusal("POST", SERVICES, model_service("x"))
    assert "forbidden" in refusal("POST", f"{rig.server('b').path}/eviction", {})
