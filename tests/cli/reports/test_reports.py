"""junit.xml, summary.md and report.html as files. page_in_browser.py uses the page."""

import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from conftest import linear
from documents import (
    HOSTILE,
    UNRULY,
    assert_stays_text,
    read_markdown,
    spoil,
    with_gaps,
    with_results,
)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        self.key = dict(attributes).get("id", tag)

    def handle_data(self, data):
        if self.tags:
            self.texts[self.key] = self.texts.get(self.key, "") + data


class Reports:
    def __init__(self, folder):
        self.junit = ElementTree.parse(folder / "junit.xml").getroot()
        self.summary = (folder / "summary.md").read_text()
        self.page = Page((folder / "report.html").read_text())

    def are_red(self):
        failures = self.junit.findall(".//failure") + self.junit.findall(".//error")
        assert int(self.junit.get("failures")) + int(self.junit.get("errors")) == len(failures)
        verdicts = {
            bool(failures),
            "passed" not in self.summary.splitlines()[0],
            not self.page.texts["title"].startswith("Passed"),
        }
        assert len(verdicts) == 1
        return verdicts.pop()


@pytest.fixture(scope="module")
def sample(shared_project):
    """The results.json of one sound case."""
    shared_project.write(linear("a"))
    shared_project.run()
    return (shared_project.folder / "reports/latest/results.json").read_text()


def report_on(project, document):
    (project.folder / "in").mkdir(exist_ok=True)
    (project.folder / "in/results.json").write_text(json.dumps(document))
    outcome = project("report", "in", "--out", "out")
    return outcome.code, Reports(project.folder / "out")


def test_a_run_leaves_reports_that_tell_its_failures(project):
    known = {"fail": {"check": "bound", "reason": "it drops a term"}}
    project.write(
        linear("sound"),
        linear("known", "dropped_tail", expect=known),
        linear("lossy", "tf32"),
        linear("throws", "throws"),  # Its message holds an escape, and a byte that is no UTF-8.
        linear("absent", "absent"),
    )
    project.run("--device", "cpu", "--device", "sim", "--shrink-seconds", "0")
    reports = Reports(project.folder / "reports/latest")
    assert reports.are_red()
    suites = [suite.get("name") for suite in reports.junit]
    assert suites == ["not judged", "cpu.linear", "sim.linear"]
    totals = [reports.junit.get(key) for key in ("tests", "failures", "errors")]
    assert totals == ["10", "4", "2"]
    lossy = next(t for t in reports.junit.iter("testcase") if "/lossy/" in t.get("name"))
    assert lossy.find("failure").get("type") == "wrong"
    assert "guardbit run --filter linear/lossy" in lossy.find("failure").text

    examples = [code for code in read_markdown(reports.summary)[2] if "\n" in code]
    assert [example.split()[0] for example in examples] == ["ERROR", "FAIL", "FAIL"]
    assert len(json.loads(reports.page.texts["results-data"])) == 10


def timed(status):
    outcome = {"id": "linear/speed", "device": "cpu", "status": status}
    return {"benchmarks": [{"format_version": 1, "results": [outcome]}]}


@pytest.mark.parametrize(
    ("status", "changes", "red"),
    [
        *((status, {}, False) for status in ("pass", "new", "known_failure")),
        *((status, {}, True) for status in ("error", "wrong", "unexpected_pass", "skipped")),
        *((status, {}, True) for status in ("less_accurate", "behaviour_changed", "bits_changed")),
        ("new", {"require_baseline": True}, True),
        ("pass", {"require_baseline": True}, False),
        ("pass", timed("slower"), True),
        ("pass", timed("too_noisy"), False),
    ],
)
def test_the_reports_are_red_exactly_when_the_exit_status_is(project, sample, status, changes, red):
    document = json.loads(sample) | changes
    document["results"][0].update(status=status, notes=["why"])
    code, reports = report_on(project, document)
    assert (code != 0, reports.are_red()) == (red, red)


def test_a_shard_may_be_empty_but_not_missing(project):
    project.write(linear("a"))
    for shard in (1, 2):  # One of the two has no case.
        assert project.run("--shard", f"{shard}/2", "--out", shard).code == 0
        assert not Reports(project.folder / str(shard)).are_red()
        assert project("report", shard, "--out", "alone").code != 0
        alone = Reports(project.folder / "alone")
        assert alone.are_red()
        for text in (alone.summary, alone.page.texts["li"], alone.junit.find(".//error").text):
            assert "shard" in text
    assert project("report", 1, 2).code == 0
    assert not Reports(project.folder / "reports/latest").are_red()


def test_text_from_a_run_stays_text(project, sample):
    _, plain = report_on(project, spoil(json.loads(sample), "words"))
    _, reports = report_on(project, spoil(json.loads(sample), UNRULY))
    assert_stays_text(reports.summary)
    assert [node.tag for node in reports.junit.iter()] == [node.tag for node in plain.junit.iter()]
    assert HOSTILE in reports.junit.find(".//failure").get("message")
    assert reports.page.tags == plain.page.tags
    assert HOSTILE in reports.page.texts["li"]
    assert json.loads(reports.page.texts["results-data"])[0]["said"][0].startswith(HOSTILE)


def test_the_page_refers_to_nothing_outside_itself(project, sample):
    page = report_on(project, json.loads(sample))[1].page
    links = [value for name, value in page.attributes if name in ("href", "src")]
    assert links
    assert all(link.startswith(("#", "data:")) for link in links)
    assert any(value.startswith("default-src 'none'") for _, value in page.attributes if value)


def test_the_summary_is_bounded_and_the_worst_comes_first(project, sample):
    long = {"check": "bound", "message": "`" * 20_000}
    changes = [{"op": f"op{i}", "status": "bits_changed", "findings": [long]} for i in range(200)]
    changes[-1]["status"] = "wrong"
    document = with_results(json.loads(sample), changes)
    document = with_gaps(document, [long["message"]] * 50)
    summary = report_on(project, document)[1].summary
    assert len(summary) < 65_536
    assert summary.index("**1 wrong:** `op199`") < summary.index("with changed bits:**")
    assert "192 more failures" in summary
