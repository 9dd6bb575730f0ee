"""One cluster's life. The chapters run in order, and each starts where the last one ended."""

import re
import time
from collections import defaultdict

import pytest
from rig import Clients, soon

from harness.control_plane import LEASES, NODES, PLACEMENTS, SERVICES
from harness.product import ROOT

JOB = "/apis/batch/v1/namespaces/training/jobs/train"
JOB_PODS = "/api/v1/namespaces/training/pods"
BUDGETS = "/apis/policy/v1/namespaces/training/poddisruptionbudgets"
LIGHT, HEAVY = 8, 19  # Requests a second to `spin`: for one node, and for two.

broken = []


@pytest.fixture(autouse=True)
def in_order(request):
    if broken:
        pytest.skip(f"it follows {broken[0]}, which failed")
    before = request.session.testsfailed
    yield
    if request.session.testsfailed > before:
        broken.append(request.node.name)


def submit_job(rig):
    """The shipped manifest and script, asking for a whole device."""
    plane, recipe = rig.plane, ROOT / "deploy" / "jobs"
    storage = {"storageClassName": "", "accessModes": ["ReadWriteMany"]}
    volume = {**storage, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/shared/saved"}}
    claim = {**storage, "resources": {"requests": {"storage": "1Gi"}}}
    for kind, spec in (("persistentvolumes", volume), ("persistentvolumeclaims", claim)):
        path = f"/api/v1/{'namespaces/training/' if spec is claim else ''}{kind}"
        plane.request("POST", path, {"metadata": {"name": "checkpoints"}, "spec": spec})
    script = f"--from-file={recipe / 'train.py'}"
    plane.run("kubectl", "create", "configmap", "train", "--namespace=training", script)
    manifest = (recipe / "job.yaml").read_text().replace("share: 50", "share: 100")
    plane.run("kubectl", "apply", "-f-", text=manifest)


def pods_of_job(rig):
    return str(rig.plane.objects(JOB_PODS))


def step_when(pod, word):
    found = re.search(rf"{word} at step (\d+)", pod.log.read_text())
    return found and found[1]


def requests_run(rig, node, model):
    return rig.local(node)["models"].get(model, {}).get("requests", 0)


def placements(rig):
    objects = rig.plane.objects(PLACEMENTS)
    return {name: placement["metadata"]["resourceVersion"] for name, placement in objects.items()}


def planned_rates(rig):
    return [placement["spec"]["rate"] for placement in rig.plane.objects(PLACEMENTS).values()]


def logs_of_new_operators(rig):
    return "".join(pod.log.read_text() for pod in rig.kubelet.named("cotenant-operator")[2:])


def cordon_only(rig, nodes):
    for node in sorted("abc", key=lambda node: node in nodes):
        rig.plane.request("PATCH", f"{NODES}/{node}", {"spec": {"unschedulable": node in nodes}})


def outputs_of_double(rig, node):
    status, reply = rig.infer(node, "double")
    return reply["outputs"][0]["data"] if status == 200 else status


def leader(rig):
    return rig.plane.request("GET", f"{LEASES}/cotenant-operator")["spec"].get("holderIdentity")


def test_two_models_are_served_through_either_node(rig):
    rig.apply("spin", sloMs=1500)
    rig.apply("double", sloMs=1500)
    rig.plane.run("kubectl", "wait", "--for=condition=Ready", "msvc", "--all", "--timeout=90s")
    assert rig.nodes_of("spin") == rig.nodes_of("double") == {"a"}
    for node in "ab":
        soon(lambda node=node: rig.answers(node, "double") and rig.answers(node, "spin"), "routes")
        assert outputs_of_double(rig, node) == [2, 4, 6, 8]
    assert rig.local("b")["models"] == {}
    assert rig.call("b", "/v2/models/double") == rig.call("a", "/v2/models/double")
    assert rig.call("b", "/v2/models/double/versions/2")[0] == 404
    assert rig.infer("b", "absent")[0] == 404
    # A request that has been forwarded once goes no further.
    assert rig.infer("b", "double", {"cotenant-forwarded": "1"})[0] == 404


def test_a_job_is_placed_throttled_and_moved_as_a_model_spreads(rig):
    plane = rig.plane
    with Clients(rig, "ab", LIGHT) as clients:
        soon(lambda: rig.share("a") < 100 and rig.share("b") == 100, "a to offer less than b")
        submit_job(rig)
        (first,) = soon(lambda: rig.kubelet.named("train-"), "the Job's Pod")
        assert first.node == "b"
        assert soon(lambda: step_when(first, "starting"), "training to start") == "0"
        assert [job["name"] for job in rig.local("b")["jobs"]] == [f"training/{first.name}"]
        soon(lambda: rig.share("b") == 100, "a total that includes the running job")
        assert rig.nodes_of("spin") == {"a"}

        selector = {"matchLabels": {"job-name": "train"}}
        budget = {"metadata": {"name": "keep"}, "spec": {"minAvailable": 1, "selector": selector}}
        plane.request("POST", BUDGETS, budget)
        rig.kubelet.syncing = False
        clients.rate = HEAVY
        soon(lambda: rig.nodes_of("spin") == {"a", "b"}, "spin to spread")
        assert rig.nodes_of("double") == {"a"}
        soon(lambda: rig.local("b")["jobs"][0]["sleep"] > 0, "the job to be throttled")

        before = [requests_run(rig, node, "spin") for node in "ab"]
        soon(lambda: rig.share("b", "capacity") == 0, "b to withdraw its capacity")
        time.sleep(1.5)
        run = [requests_run(rig, node, "spin") - n for node, n in zip("ab", before, strict=True)]
        weight = rig.replicas("spin")["b"]["weight"] / 10_000
        assert run[1] / sum(run) == pytest.approx(weight, abs=0.12)
        assert "pods/eviction" not in plane.writes_of_ours(), "the scheduler has yet to hear"
        rig.kubelet.syncing = True
        soon(lambda: "pods/eviction" in plane.writes_of_ours(), "an eviction to be asked for")
        assert not first.deleted.is_set(), "its budget forbids it"
        plane.request("DELETE", f"{BUDGETS}/keep")
        saved = soon(lambda: step_when(first, "saved"), "the job to save")
        assert int(saved) > 0

        row = plane.run("kubectl", "get", "msvc", "spin").splitlines()
        shown = dict(zip(*(line.split() for line in row), strict=False))
        assert re.fullmatch(r"a:\d+%,b:\d+%", shown["NODES"])
        assert float(shown["RATE"]) > LIGHT
        assert 0 < float(shown["ATTAINMENT"]) <= 1

        soon(lambda: "Insufficient cotenant.dev/share" in pods_of_job(rig), "its successor to wait")
        rig.add_node("c", 1)
        (second,) = soon(lambda: rig.kubelet.named("train-")[1:], "its successor to be placed")
        clients.rate = LIGHT / 2
        assert second.node == "c"
        assert soon(lambda: step_when(second, "starting"), "training to resume") == saved
        assert "failed" not in plane.request("GET", JOB)["status"]

        soon(lambda: rig.nodes_of("spin") == {"a"}, "spin to shrink")
        soon(lambda: rig.share("b") == 100, "b to go back to training")
    assert clients.failures() == []


def test_nodes_serve_and_govern_without_the_operator_and_the_api_server(rig):
    plane = rig.plane
    plane.request("PATCH", f"{SERVICES}/spin", {"spec": {"rate": 10}})
    plane.request("PATCH", f"{SERVICES}/double", {"spec": {"rate": 10}})
    soon(lambda: min(planned_rates(rig)) >= 10, "the stated rates to be planned for")
    before, old_leader, writes = placements(rig), leader(rig), len(plane.writes_of_ours())
    with Clients(rig, "abc", LIGHT / 2) as clients:
        operators = "--selector=app.kubernetes.io/component=operator"
        plane.run("kubectl", "delete", "pods", operators, "--wait=false")
        soon(lambda: "pass:" in logs_of_new_operators(rig), "a new leader's pass")
        assert leader(rig) not in (old_leader, None)
        assert placements(rig) == before
        kinds = set(plane.writes_of_ours()[writes:])
        assert {kind for kind in kinds if not kind.endswith("/status")} == {"leases"}

        plane.kill("kube-apiserver")
        soon(lambda: "no longer" in logs_of_new_operators(rig), "it to step down")
        assert rig.local("c")["jobs"][0]["state"] == "running"
        plane.start_api_server()
        soon(lambda: logs_of_new_operators(rig).count("pass:") > 1, "a pass after the outage")
        assert placements(rig) == before
    assert clients.failures() == []
    plane.request("DELETE", JOB, {"propagationPolicy": "Background"})
    plane.request("DELETE", JOB_PODS)
    soon(lambda: not rig.local("c")["jobs"], "the job to end")


def test_no_request_fails_when_a_node_is_cordoned_or_a_server_replaced(rig):
    with Clients(rig, "ac", LIGHT / 2) as clients:
        cordon_only(rig, "a")
        soon(lambda: rig.nodes_of("spin") == rig.nodes_of("double") == {"b"}, "the move to b")
        cordon_only(rig, "")

        old = rig.server("b")
        rig.plane.request("DELETE", old.path)
        assert old.process.wait(60) == 0
        assert "b" not in rig.replicas("spin") | rig.replicas("double")
        soon(lambda: rig.server("b"), "a new server on b")
    assert clients.failures() == []


def test_kubectl_says_why_a_model_is_not_served(rig):
    rig.apply("missing")
    rig.apply("heavy", sloMs=0.01)
    rig.apply("twin", path="negate.onnx", modelName="double")
    rig.apply("spin", sloMs=1500, rate=500)
    expected = {
        "missing": "missing.onnx",
        "heavy": "cannot meet its SLO of 0.01 ms",
        "twin": "ModelService double already serves 'double'",
        "spin": "of the 500 requests a second",
    }
    for name, words in expected.items():
        soon(lambda n=name, w=words: w in rig.status(n).get("message", ""), f"'{words}'")
    assert expected["twin"] in rig.plane.run("kubectl", "get", "modelservices")
    status, body = rig.infer("b", "missing")
    assert (status, "kubectl get modelservice missing" in body["error"]) == (503, True)
    assert rig.answers("b", "spin") and rig.answers("b", "double")

    rig.plane.run("kubectl", "delete", "msvc", "missing", "heavy", "twin", "spin")
    soon(lambda: list(rig.plane.objects(PLACEMENTS)) == ["double"], "their placements to go")
    soon(lambda: all("spin" not in rig.local(node)["models"] for node in "abc"), "spin to unload")


def test_a_model_that_comes_back_to_a_node_is_not_served_as_it_was_there(rig):
    (first,) = soon(lambda: rig.nodes_of("double"), "double to settle")
    cordon_only(rig, first)
    (second,) = soon(lambda: rig.nodes_of("double") - {first}, "the move")
    brief = rig.kubelet.shared / "models" / "brief.onnx"
    brief.write_bytes(brief.with_name("negate.onnx").read_bytes())
    rig.apply("double", path=brief.name, sloMs=1500)
    soon(lambda: outputs_of_double(rig, second) == [-1, -2, -3, -4], "the change")

    brief.unlink()
    cordon_only(rig, set("abc") - {first})
    log = rig.server(first).log
    soon(lambda: f"{brief.name}: No such file" in log.read_text(), "the way back to fail")
    time.sleep(1.5)  # For the node to report, and the operator to answer.
    assert rig.replicas("double")[first]["weight"] == 0
    assert outputs_of_double(rig, first) == [-1, -2, -3, -4]

    rig.apply("double", sloMs=1500)
    soon(lambda: rig.nodes_of("double") == {first}, "the way back")
    soon(lambda: all(outputs_of_double(rig, node) == [2, 4, 6, 8] for node in "abc"), "routes")
    cordon_only(rig, "")


def test_a_change_that_fails_leaves_the_old_version_serving(rig):
    rig.apply("double", path="absent.onnx", sloMs=1500)
    soon(lambda: "absent.onnx" in rig.status("double").get("message", ""), "the failure")
    assert outputs_of_double(rig, "b") == [2, 4, 6, 8]
    rig.apply("double", path="negate.onnx", version=2, sloMs=1500)
    soon(lambda: rig.infer("b", "double")[1]["model_version"] == "2", "the new version")
    assert outputs_of_double(rig, "b") == [-1, -2, -3, -4]


def test_a_version_is_one_digest_though_its_file_is_overwritten(rig):
    file = rig.kubelet.shared / "models" / "pinned.onnx"
    file.write_bytes(file.with_name("double.onnx").read_bytes())

    def answers():
        replies = [rig.infer(node, "pinned") for node in 2 * "abc"]
        served = [reply for status, reply in replies if status == 200]
        return [(reply["model_version"], reply["outputs"][0]["data"][0]) for reply in served]

    rig.apply("pinned", sloMs=1500)
    soon(lambda: answers() == [("1", 2)] * 6, "the first version")
    file.write_bytes(file.with_name("negate.onnx").read_bytes())
    rig.apply("pinned", sloMs=1500, minReplicas=2)
    refusal = "no longer those of version 1"
    soon(lambda: refusal in rig.status("pinned").get("message", ""), "the new replica's refusal")
    assert answers() == [("1", 2)] * 6

    def has_moved_on():
        found = answers()
        assert set(found) <= {("1", 2), ("2", -1)}
        return found == [("2", -1)] * 6

    rig.apply("pinned", sloMs=1500, minReplicas=2, version=2)
    soon(has_moved_on, "the second version")
    rig.plane.run("kubectl", "delete", "msvc", "pinned")


def test_a_lost_nodes_models_are_served_again(rig):
    (home,) = soon(lambda: rig.nodes_of("double"), "double to settle")
    other = next(node for node in "abc" if node != home)
    rig.kubelet.kill_node(home)
    assert rig.infer(other, "double")[0] == 503

    def is_served_from_elsewhere():
        # `other` may still hold the version before, from when the model was there.
        outputs = outputs_of_double(rig, other)
        assert outputs in (503, [-1, -2, -3, -4])
        return outputs != 503 and home not in (rig.nodes_of("double") or {home})

    soon(is_served_from_elsewhere, "double to be served again")


def test_the_charts_roles_allowed_all_that_was_asked(rig):
    # An API server that has just started refuses everyone until it has read the roles.
    asked = defaultdict(set)
    for event in rig.plane.requests_of_ours():
        target = event["objectRef"]["resource"], event["objectRef"].get("subresource")
        asked[event["user"]["username"], event["verb"], target].add(event["responseStatus"]["code"])
    assert len(asked) > 20
    assert [key for key, codes in asked.items() if codes == {403}] == []
