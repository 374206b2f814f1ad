import dataclasses
import html.parser
import json

import numpy as np
import pytest

from recsim_ope import InputError, Logs, evaluate

HOSTILE = '<script>alert("$x^$")</script> 推荐\x1b[2J'


@pytest.fixture(scope="module")
def report():
    """Action 2 is the best, but is seldom logged and noisy."""
    rng = np.random.default_rng(0)
    action = np.repeat([0, 1, 2], [2000, 2000, 60])
    noise = np.concatenate([np.resize([-size, size], rows) for size, rows in [(1, 4000), (4, 60)]])
    logs = Logs(rng.integers(2, size=4060) * 0, action, np.array([0, 1, 1.5])[action] + noise)
    return evaluate(logs, {HOSTILE: [0] * 4060, "safe": [1] * 4060, "bold": [2] * 4060})


def test_ranking_and_its_metrics(report):
    assert report.rank() == ["bold", "safe", HOSTILE]
    assert report.rank("lower_bound") == ["safe", "bold", HOSTILE]
    truth = {"bold": 1.0, "safe": 3.0, HOSTILE: 0.0}
    assert report.selection_metrics(truth, k=1)[:2] == pytest.approx((2, 0.5))
    assert report.selection_metrics(truth, k=2, logging_value=1.0) == pytest.approx(
        (0, 0.5, 2**0.5)
    )


def test_the_table_and_the_frame(report):
    assert report.to_frame()["value"].tolist() == pytest.approx([0, 1, 1.5], abs=0.05)
    lines = str(report).splitlines()
    assert lines[2].split()[:2] == ["safe", f"{report['safe'].value:.3f}"]
    assert [lines[1][-5:], lines[2][-6:]] == ["worse", "better"]
    assert "\x1b" not in str(report)


def test_json_has_every_field(report, tmp_path):
    report.save(tmp_path / "results.json")
    saved = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))
    assert list(saved) == list(report)
    checks = saved["safe"]["diagnostics"]
    saved["safe"]["diagnostics"] = [list(check.values()) for check in checks]
    assert list(checks[0]) == ["name", "statistic", "threshold", "passed", "message", "cure"]
    for field in dataclasses.fields(report["safe"])[:-1]:
        assert saved["safe"][field.name] == json.loads(
            json.dumps(getattr(report["safe"], field.name))
        )
    with pytest.raises(InputError, match=r"\.html or \.json"):
        report.save(tmp_path / "results.pdf")


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_names_stay_text(report, tmp_path):
    report.save(tmp_path / "report.html")
    source = (tmp_path / "report.html").read_text(encoding="utf-8")
    page = Page(source)
    assert HOSTILE in page.text
    assert all(assumption in page.text for assumption in report["safe"].assumptions)
    assert "beats the logging policy" in page.text
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    assert [attrs["src"][:5] for tag, attrs in page.tags if tag == "img"] == ["data:"] * 9
    assert Page(report._repr_html_()).tags[0][1]["srcdoc"] == source
