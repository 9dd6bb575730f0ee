"""`cotenant report`: a timeline in JSON becomes one self-contained page."""

import json
from html.parser import HTMLParser

import pytest

from harness.product import cotenant

HOSTILE = "<script>alert(\"x\")</script> & 'é'"


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text.append(data)


def timeline(name="resnet18", points=3):
    def arm(label):
        return {
            "name": label,
            "time_s": list(range(points)),
            "models": [{"name": name, "slo_ms": 100, "latency_ms": [None] + [40] * (points - 1)}],
            "jobs": [{"device": name, "share": [0.5] * points, "sleep": [0.25] * points}],
        }

    return {
        "title": name,
        "subtitle": name,
        "headlines": [{"value": name, "label": name}],
        "summary": [["Arm", "p99"], [name, 40]],
        "arms": [arm("alone"), arm(name)],
        "devices": [{"units": 4, "slices": [{"units": 1, "models": [{"name": name}]}]}],
        "notes": [name],
    }


def report(folder, content):
    source, page = folder / "timeline.json", folder / "page.html"
    source.write_text(content if isinstance(content, str) else json.dumps(content))
    done = cotenant("report", source, "-o", page)
    return done, page.read_text() if page.exists() else None


def test_page_has_latency_then_share_then_sleep_then_slices(tmp_path):
    _, html = report(tmp_path, timeline())
    parts = ["SLO, 100 ms", "Training's share", "Training's sleep", "free: 3 of 4 units"]
    page = Parsed(html)
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    assert page.tags.count("figure") == 4
    assert "nan" not in html


def test_users_text_stays_text_and_nothing_is_fetched(tmp_path):
    plain = Parsed(report(tmp_path, timeline())[1])
    hostile = Parsed(report(tmp_path, timeline(HOSTILE))[1])
    assert hostile.tags == plain.tags
    assert hostile.attributes == plain.attributes
    assert HOSTILE in hostile.text
    assert not {"script", "link", "img"} & set(plain.tags)
    assert not {"src", "href"} & plain.attributes


def test_the_page_never_replaces_its_timeline(tmp_path):
    file = tmp_path / "timeline.json"
    file.write_text("{}")
    done = cotenant("report", file, "-o", file)
    assert (done.returncode, file.read_text()) == (2, "{}")


def test_long_run_makes_a_small_page_that_keeps_its_spike(tmp_path):
    long = timeline(points=50_000)
    flat = report(tmp_path, long)[1]
    long["arms"][0]["models"][0]["latency_ms"][31_234] = 90
    spiked = report(tmp_path, long)[1]
    assert len(spiked) < 150_000
    assert spiked != flat


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n"title": }', "timeline.json:2: this is not JSON"),
        ({"titel": "x"}, "did you mean 'title'"),
        ({"arms": [{"time_s": [2, 1]}]}, "arms[0].time_s: expected rising"),
        (
            {"arms": [{"time_s": [1], "models": [{"latency_ms": [1, 2]}]}]},
            "arms[0].models[0].latency_ms: expected 1 values",
        ),
    ],
)
def test_bad_input_is_named(tmp_path, content, message):
    done, html = report(tmp_path, content)
    assert (done.returncode, html) == (2, None)
    assert message in done.stderr
