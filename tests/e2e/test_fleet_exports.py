"""`cotenant fleet` on what dcgm-exporter and nvidia-smi record."""

import json
from datetime import datetime, timedelta

import pytest
from pytest import approx

from harness.product import cotenant, cotenant_json

T4, A100 = "Tesla T4", "NVIDIA A100-SXM4-80GB"
RESERVE = 0.625  # GiB, where no counter shows it.


def series(metric, value, start=0, count=60, **labels):
    """A sample a minute, from minute `start`."""
    name = f"DCGM_FI_PROF_{metric}" if metric == "GR_ENGINE_ACTIVE" else f"DCGM_FI_DEV_{metric}"
    points = [[1.7e9 + 60 * (start + i), str(value)] for i in range(count)]
    return {"metric": {"__name__": name, **labels}, "values": points}


def gpu(uuid, util=10, used=14336, more=(), **labels):
    values = {"GPU_UTIL": util, "FB_USED": used, **dict(more)}
    return [series(metric, value, UUID=uuid, **labels) for metric, value in values.items()]


@pytest.fixture
def export(tmp_path):
    def write(*groups, name="dcgm.json", **fields):
        data = {"resultType": "matrix", "result": [one for group in groups for one in group]}
        (tmp_path / name).write_text(json.dumps({"status": "success", "data": data, **fields}))
        return tmp_path / name

    return write


def study(*arguments):
    return cotenant_json("fleet", *arguments, timeout=60)


def peaks(result):
    return tuple(result["policies"][policy]["peak_gpus"] for policy in ("dedicated", "slo"))


def hours(result):
    return result["policies"]["dedicated"]["gpu_hours"]


def said(result):
    return " ".join(result["assumptions"])


@pytest.mark.parametrize(
    "evidence",
    [
        {"more": {"FB_FREE": 1024}},
        {"more": {"FB_FREE": 594, "FB_RESERVED": 430}},
        {"more": {"FB_TOTAL": 15360}},
        {"modelName": T4},
        {"modelName": "Tesla-T4"},
        {"modelName": "NVIDIA Z9"},
        {},
    ],
)
def test_full_gpus_cannot_be_packed(export, evidence):
    result = study(export(*(gpu(f"GPU-{i}", pod=f"p{i}", **evidence) for i in range(20))))
    assert peaks(result) == (20, 20)
    is_known = "more" in evidence or "T4" in evidence.get("modelName", "")
    assert result["trace"]["gpu_memory_gib"] == (15 if is_known else 14)
    assert ("DCGM_FI_DEV_FB_FREE" in said(result)) != is_known


@pytest.mark.parametrize("labels", [{"modelName": "Quadro RTX 4000"}, {}])
def test_gpus_of_unknown_size_have_only_the_room_that_was_used(export, tmp_path, labels):
    trace = export(*(gpu(f"GPU-{i}", used=4500, **labels) for i in range(8)))
    assert peaks(study(trace)) == (8, 8)
    assert "of at least 4.395 GiB" in cotenant("fleet", trace).stdout
    assert peaks(study(trace, "--gpu-memory-gib", 16)) == (8, 3)
    (tmp_path / "jobs.csv").write_text(JOBS + "j,training,0,3600,0.1,12\n")
    assert peaks(study(trace, tmp_path / "jobs.csv")) == (9, 9)


def test_the_fullest_gpu_of_an_unknown_model_shows_the_room_on_the_others(export):
    gpus = [gpu(f"GPU-{i}", used=2000 if i else 7000, modelName="NVIDIA Z9") for i in range(7)]
    assert peaks(study(export(*gpus))) == (7, 3)


@pytest.mark.parametrize(
    ("model", "gib"),
    [
        ("NVIDIA L4", 22.5),
        ("NVIDIA L40S", 45),
        ("NVIDIA A10", 22.5),
        ("NVIDIA A10-4Q", 4),
        ("NVIDIA A100 80GB PCIe", 80),
        ("Tesla V100-SXM2-32GB", 32),
        ("NVIDIA H100 80GB HBM3", 79.6),
        ("NVIDIA H100", 63.7),
        ("NVIDIA GeForce RTX 5090 D v2", 23.9),
        ("NVIDIA GH200 480GB", 95.6),
    ],
)
def test_a_models_name_gives_its_memory(export, model, gib):
    result = study(export(gpu("a", used=1024, modelName=model)))
    assert result["trace"]["gpu_memory_gib"] == approx(gib, abs=0.1)


def test_jobs_cannot_use_reserved_memory(export):
    counters = {"FB_FREE": 7330, "FB_RESERVED": 430}
    assert peaks(study(export(*(gpu(name, used=7600, more=counters) for name in "ab")))) == (2, 2)


@pytest.mark.parametrize("evidence", [{"modelName": T4}, {"more": {"FB_TOTAL": 15360}}])
def test_a_reserve_is_left_where_no_counter_shows_it(export, evidence):
    assert peaks(study(export(*(gpu(name, used=7600, **evidence) for name in "ab")))) == (2, 2)


def test_a_job_that_asks_for_a_whole_gpu_fits_beside_the_reserve(export, tmp_path):
    trace = export(gpu("a", more={"FB_FREE": 594, "FB_RESERVED": 430}))
    pods = tmp_path / "pods.csv"
    pods.write_text(
        "name,num_gpu,gpu_milli,qos,pod_phase,creation_time,deletion_time,scheduled_time\n"
        "p,1,1000,BE,Running,0,3600,0\n"
    )
    assert peaks(study(trace, pods)) == peaks(study(trace, "--training-from", pods)) == (2, 2)


def test_each_model_of_a_mixed_fleet_is_packed_by_its_own_size(export):
    small = [gpu(f"t{i}", modelName=T4) for i in range(6)]
    large = [gpu(f"a{i}", used=30 * 1024, modelName=A100, start=30) for i in range(4)]
    trace = export(*small, *large)
    result = study(trace, "--gpus", 10)
    assert peaks(result) == (10, 8) and hours(result) == approx(10)
    assert result["memory_floor"]["gpu_hours"] == approx(
        6 * 14 / (15 - RESERVE) + 4 * 30 / (80 - RESERVE)
    )
    assert [(one["model"], one["gpus"]) for one in result["trace"]["gpu_models"]] == [
        (T4, 6),
        (A100, 4),
    ]
    # Only the T4s' last half hour and the A100s' first are free.
    assert result["policies"]["dedicated"]["capacity"]["training_gpu_hours"] == approx(5, abs=0.1)
    larger = study(trace, "--gpu-memory-gib", 80)
    assert peaks(larger)[1] < 8 and "GPUs of 15 GiB are replayed on GPUs of 80" in said(larger)


def test_time_sliced_pods_repeat_their_gpus_figures(export):
    pods = [
        gpu(uuid, 40, 6144, {"FB_FREE": 9216}, modelName=T4, pod=f"{uuid}{i}")
        for uuid in "ab"
        for i in range(4)
    ]
    result = study(export(*pods))
    assert (peaks(result)[0], hours(result)) == (2, approx(2))
    assert result["floor"]["gpu_hours"] == approx(0.8)
    assert result["memory_floor"]["gpu_hours"] == approx(2 * 6 / 15)


@pytest.mark.parametrize("with_total", [True, False])
@pytest.mark.parametrize("gib", [(1, 2, 3, 6), (3, 3, 3, 3)])
def test_pods_own_series_add_up_to_one_gpu(export, with_total, gib):
    parts = [
        gpu("a", 5 + 5 * i, 1024 * gib[i], {"FB_FREE": 3072}, modelName=T4, pod=f"p{i}")
        for i in range(4)
    ]
    result = study(export(*parts, gpu("a", 50, 12288, modelName=T4) if with_total else []))
    assert (peaks(result), result["trace"]["gpu_memory_gib"]) == ((1, 1), 15)
    assert result["floor"]["gpu_hours"] == approx(0.5)
    assert result["memory_floor"]["gpu_hours"] == approx(12 / 15, rel=RESERVE / 14)


@pytest.mark.parametrize("stale", [0, 5])
def test_pods_that_follow_each_other_are_on_one_gpu(export, stale):
    """Prometheus may repeat an ended series for five minutes."""
    turns = [("a", 0, 20 + stale), ("b", 20, 2 + stale), ("a", 22 + stale, 38 - stale)]
    result = study(export(*(gpu("x", pod=pod, start=at, count=n) for pod, at, n in turns)))
    assert (peaks(result), hours(result)) == ((1, 1), approx(1))


@pytest.mark.parametrize("offset_s", [0, 7, 30])
def test_two_scrapers_see_one_gpu(export, offset_s):
    first = export(gpu("a", 30, pod="web", prometheus_replica="0"))
    second = export(gpu("a", 30, pod="web", start=offset_s / 60), name="second.json")
    result = study(first, second)
    assert (peaks(result), result["trace"]["inference_jobs"]) == ((1, 1), 1)
    assert (hours(result), result["floor"]["gpu_hours"]) == approx((1, 0.3), rel=0.01)


def test_mig_instances_add_up_to_their_gpu(export):
    instances = [
        series(metric, value, UUID=uuid, modelName=A100, GPU_I_PROFILE="1g.10gb", GPU_I_ID=str(i))
        for uuid in "ab"
        for i in range(7)
        for metric, value in [
            ("GPU_UTIL", 0),
            ("GR_ENGINE_ACTIVE", 0.2),
            ("FB_USED", 9216),
            ("FB_FREE", 512),
        ]
    ]
    result = study(export(instances))
    assert (peaks(result), result["trace"]["gpu_memory_gib"]) == ((2, 2), 80)
    assert result["floor"]["gpu_hours"] == approx(0.4)


@pytest.mark.parametrize(
    "labels",
    [
        {"hpc_job": "train-7"},
        {"exported_hpc_job": "train-7"},
        {"pod_name": "bert", "pod_namespace": "training", "pod": "monitor", "namespace": "ops"},
        {"exported_pod_name": "bert", "exported_pod_namespace": "training"},
        {"pod_name": "bert", "container_name": "trainer"},
    ],
)
def test_other_labels_name_a_job(export, labels):
    trace = study(export(gpu("a", **labels), gpu("b", **labels)))["trace"]
    assert (trace["inference_jobs"], trace["training_jobs"]) == (0, 1)


def test_a_replys_warnings_are_reported_as_text(export, tmp_path):
    trace = export(gpu("a", modelName="T4\x9b2J"), warnings=["store \u202eis\x1b down"])
    done = cotenant("fleet", trace, "--report", tmp_path / "r.html")
    as_json = cotenant("fleet", trace, "--json").stdout
    for text in (done.stdout, done.stderr, (tmp_path / "r.html").read_text(), as_json):
        assert "\\u202eis" in text and not set(text) & set("\x9b\u202e\x1b")
    assert "store \u202eis\x1b down" in said(json.loads(as_json))


FIELDS = "timestamp,index,uuid,name,utilization.gpu,utilization.memory,memory.used,memory.total"
UNITS = {"utilization": "%", "memory": "MiB"}


def smi_log(fields=FIELDS, units=True, headers=1, host="h", clock=None, step_s=60):
    """An hour of four T4s that are 20% busy and hold 7 GiB."""
    unit_of = {name: UNITS.get(name.split(".")[0]) for name in fields.split(",")}
    header = ", ".join(f"{name} [{unit}]" if unit else name for name, unit in unit_of.items())
    lines = []
    for turn in range(3600 // step_s):
        lines += [header] * (turn < headers)
        for i in range(4):
            at = datetime(2024, 3, 1, 23, 30) + timedelta(seconds=step_s * turn + i / 250)
            cells = {
                "timestamp": clock(at) if clock else f"{at:%Y/%m/%d %H:%M:%S.%f}"[:-3],
                "index": i,
                "uuid": f"GPU-{host}{i}",
                "pci.bus_id": f"00000000:0{i}:00.0",
                "name": T4,
                "utilization.gpu": 20,
                "utilization.memory": 3,
                "memory.used": 7168,
                "memory.free": 8192,
                "memory.total": 15360,
            }
            lines.append(
                ", ".join(
                    f"{cells[name]} {unit}" if unit and units else str(cells[name])
                    for name, unit in unit_of.items()
                )
            )
    return "\n".join(lines) + "\n"


def serial(at):
    return f"{(at - datetime(1899, 12, 30)) / timedelta(days=1):.10f}"


SMI_FORMS = {
    "plain": smi_log(),
    "nounits": smi_log(units=False),
    "repeated-headers": smi_log(headers=60),
    "bus-id": smi_log("name,pci.bus_id,memory.used,utilization.gpu,timestamp"),
    "no-identity": smi_log("timestamp,utilization.gpu,memory.free,memory.total"),
    "no-timestamp": smi_log("index,name,utilization.gpu,memory.used,memory.total"),
    "snapshot": smi_log(step_s=3600),
    "snapshot-no-timestamp": smi_log("index,name,utilization.gpu,memory.used", step_s=3600),
    "snapshot-no-identity": smi_log("timestamp,name,utilization.gpu,memory.used", step_s=3600),
    "no-break-space": smi_log().replace(T4, "Tesla\xa0T4", 1),
    "not-available": smi_log().replace("20 %", "[N/A]", 9).replace("3 %", "[Not Supported]"),
    "cut-short": smi_log() + "2024/03/02 00:3",
    "cut-in-a-cell": smi_log()[:-3],
    "message": smi_log() + "Unable to determine the device handle for GPU0: Unknown Error\n",
    "serial-dates": smi_log(clock=serial),
    "minutes": smi_log(clock=lambda at: f"{at:%Y-%m-%d %H:%M}"),
}


@pytest.mark.parametrize("form", SMI_FORMS)
def test_nvidia_smi_logs(tmp_path, form):
    (tmp_path / "gpu.log").write_text(SMI_FORMS[form])
    result = study(tmp_path / "gpu.log")
    assert (peaks(result), result["trace"]["gpu_memory_gib"]) == ((4, 2), 15)
    assert (hours(result), result["floor"]["gpu_hours"]) == approx((4, 0.8), rel=0.04)


def test_nvidia_smi_logs_of_several_machines(tmp_path):
    for host in "ab":
        (tmp_path / f"{host}.csv").write_text(smi_log(FIELDS.replace("uuid,", "")))
    assert peaks(study(tmp_path)) == (8, 4)
    (tmp_path / "joined").write_text(smi_log(host="a") + smi_log(host="b"))
    assert peaks(study(tmp_path / "joined")) == (8, 4)


def test_rounds_of_unnamed_gpus_survive_uneven_and_missing_rows(tmp_path):
    def uneven(at):
        return f"{at.replace(microsecond=at.microsecond**2 // 4000):%Y/%m/%d %H:%M:%S.%f}"

    lines = smi_log("timestamp,name,utilization.gpu,memory.used", clock=uneven).splitlines()
    (tmp_path / "gpu.csv").write_text("\n".join(lines[:43] + lines[45:]))
    result = study(tmp_path / "gpu.csv")
    assert (peaks(result), hours(result)) == ((4, 2), approx(4, rel=0.01))


def test_files_whose_clocks_cannot_be_lined_up_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text(smi_log(FIELDS.replace("uuid,", ""), step_s=3600))
    (tmp_path / "b.csv").write_text(smi_log(FIELDS.replace("uuid,", ""), step_s=3600))
    assert "samples over time" in cotenant("fleet", tmp_path).stderr
    (tmp_path / "b.csv").write_text(smi_log(FIELDS.replace("timestamp,", "")))
    assert "no column timestamp" in cotenant("fleet", tmp_path).stderr


JOBS = "job,kind,start_s,duration_s,gpu_util,gpu_memory_gib\n"


def jobs_at(*starts):
    return JOBS + "".join(f"j,inference,{start},60,0.1,4\n" for start in starts)


REFUSED = {
    "no header line": smi_log(headers=0),
    "as with noheader": smi_log("index,utilization.gpu,memory.used", units=False, headers=0),
    "tells its GPUs apart": smi_log("utilization.gpu,memory.used"),
    "no column utilization.gpu": smi_log("timestamp,index,memory.used"),
    ":247: the time goes back": smi_log(FIELDS.replace("uuid,", "")) * 2,
    ":2: column 'memory.used [MiB]'": smi_log().replace("7168 MiB", "7 GiB", 1),
    "mm:ss": smi_log(clock=lambda at: f"{at:%M:%S}.0"),
    "have no seconds": smi_log(clock=lambda at: f"{at:%Y-%m-%d %H:%M}", step_s=10),
    "serial dates": jobs_at(45236.7600231481, 45236.7600462963, 45236.7601041667),
    "scientific notation": jobs_at(*["1.70016E+12"] * 3),
    "fall on one instant": jobs_at(*["11/16/2023 18:15"] * 3),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_rightly_is_refused_with_the_cause(tmp_path, cause):
    (tmp_path / "t.csv").write_text(REFUSED[cause])
    done = cotenant("fleet", tmp_path / "t.csv")
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


@pytest.mark.parametrize(
    "starts",
    [
        (43200, 43200, 43260),
        (43200.5, 43200.5, 43260.5),
        (43200.1234567, 43200.1234567, 43260.1234567),
        (43200 + 1 / 3, 43200 + 1 / 3, 43260 + 1 / 3),
        (1700000000000, 1700000000000, 1700000060000),
        (1700000000 * 10**9, 1700000000 * 10**9, 1700000060 * 10**9),
        ("2023-11-16 18:15:46", "2023-11-16 18:15:46", "2023-11-16 18:16:46"),
    ],
)
def test_jobs_start_at_times_in_any_unit(tmp_path, starts):
    (tmp_path / "t.csv").write_text(jobs_at(*starts))
    result = study(tmp_path / "t.csv")
    assert (peaks(result)[0], result["trace"]["hours"]) == (2, approx(2 / 60))
