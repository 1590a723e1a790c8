"""`guardbit compare`, on real runs and on copies with one thing changed."""

import json
import re

import pytest
from conftest import linear
from documents import UNRULY, assert_stays_text

ASPECTS = ["verdict", "behaviour", "error score", "bits", "peak memory"]


@pytest.fixture(scope="module")
def runs(shared_project):
    project = shared_project
    project.write(linear("a", "sound_float64"), linear("b", "sound_float64", families="integers"))
    project.run("--out", "base")
    project.run("--out", "sim", "--device", "sim")
    project.run("--out", "both", "--device", "cpu", "--device", "sim")
    project.run("--out", "seed", "--seed", "1")
    for kernel in ("tf32", "sound_sequential", "throws"):
        project.run("--out", kernel, "--kernel", f"planted::{kernel}", "--shrink-seconds", "0")
    return project


def table(outcome):
    """Each aspect's counts: same, different, not compared."""
    rows = {a: re.search(rf"^{a} +(\d+) +(\d+) +(\d+)", outcome.text, re.M) for a in ASPECTS}
    return {aspect: tuple(map(int, row.groups())) for aspect, row in rows.items()}


def against_changed(runs, change, *flags):
    document = json.loads((runs.folder / "base/results.json").read_text())
    change(document)
    (runs.folder / "changed.json").write_text(json.dumps(document))
    return runs("compare", "base", "changed.json", *flags)


@pytest.mark.parametrize(("status", "code"), [("new", 0), ("wrong", 1)])
def test_a_fresh_seed_of_one_run_is_a_difference_only_if_it_fails(runs, status, code):
    def add(document):
        document["results"].append(document["results"][0] | {"seed": 1234, "status": status})

    outcome = against_changed(runs, add)
    assert (outcome.code, table(outcome)["verdict"]) == (code, (2, 0, 1 - code))


def test_a_run_agrees_with_itself(runs):
    outcome = runs("compare", "base", "base/results.json")
    assert outcome.code == 0
    assert set(table(outcome).values()) == {(2, 0, 0)}
    assert "The runs agree. 2 cases in both, on cpu." in outcome.text


@pytest.mark.parametrize(
    ("aspect", "change", "words"),
    [
        ("verdict", lambda r: r.update(status="wrong"), "passed → wrong"),
        ("behaviour", lambda r: r["behaviour"].update(syncs=2), "syncs=0 → syncs=2"),
        ("behaviour", lambda r: r["behaviour"].update(options={"t": 4}), "t=none → options.t=4"),
        ("error score", lambda r: r["measured"].update(score=0.9), "→ 0.9"),
        ("bits", lambda r: r["measured"].update(bits="0" * 16), "→ " + "0" * 16),
        ("peak memory", lambda r: r["measured"].update(peak_bytes=1), "→ 1 bytes (-100.0%)"),
    ],
)
def test_one_change_is_one_difference(runs, aspect, change, words):
    outcome = against_changed(runs, lambda document: change(document["results"][0]))
    assert outcome.code == 1
    assert table(outcome) == dict.fromkeys(ASPECTS, (2, 0, 0)) | {aspect: (1, 1, 0)}
    assert words in outcome.text


def test_the_environment_and_a_runs_own_baselines_change_no_verdict(runs):
    def change(document):
        document["devices"]["cpu"]["fingerprint"]["libtorch"] = "9.9"
        document["results"][0]["status"] = "bits_changed"

    outcome = against_changed(runs, change)
    assert outcome.code == 0
    assert re.search(r"cpu\.libtorch: \S+ → 9\.9", outcome.text)


def test_a_faulty_and_a_sloppier_kernel_show_as_what_they_are(runs):
    faulty = runs("compare", "base", "tf32")
    assert table(faulty)["verdict"][1] > 0
    assert "planted::sound_float64 → planted::tf32" in faulty.text
    sloppier = table(runs("compare", "base", "sound_sequential"))
    assert (sloppier["verdict"], sloppier["error score"]) == ((2, 0, 0), (1, 1, 0))


def test_what_cannot_be_compared_is_never_the_same(runs):
    reseeded = runs("compare", "base", "seed")
    assert [table(reseeded)[aspect] for aspect in ASPECTS[2:]] == [(0, 0, 2)] * 3
    assert "agree in what could be compared" in reseeded.text
    crashed = table(runs("compare", "throws", "throws"))
    assert [crashed[aspect] for aspect in ASPECTS[1:]] == [(0, 0, 2)] * 4


def test_a_lost_case_and_a_gap_are_differences(runs):
    lost = against_changed(runs, lambda document: document["results"].pop())
    assert (lost.code, "1 case only in the first run" in lost.text) == (1, True)
    gap = {"check": "shard", "message": "shard 2 is missing"}
    partial = against_changed(runs, lambda document: document.update(gaps=[gap]))
    assert (partial.code, "shard 2 is missing" in partial.text) == (1, True)


def test_devices_are_paired_by_type_or_as_named(runs):
    for arguments in (["base", "sim"], ["--devices", "cpu", "SIM", "both", "both"]):
        outcome = runs("compare", *arguments)
        assert "2 cases in both, on cpu/sim" in outcome.text
        assert table(outcome)["bits"] == table(outcome)["behaviour"] == (2, 0, 0)
    assert "2 cases only in the second run" in runs("compare", "base", "both").text
    assert runs("compare", "base", "both", "--devices", "sim", "sim").code == 2


@pytest.mark.parametrize("changes", [{"id": "another"}, {"seed": 7}])
def test_runs_with_nothing_in_common_do_not_agree(runs, changes):
    outcome = against_changed(runs, lambda d: [result.update(changes) for result in d["results"]])
    assert (outcome.code, "no case is in both" in outcome.text) == (2, True)
    assert runs("compare", "base", "absent").code == 2


def test_text_from_a_run_stays_text_and_long_lists_are_cut(runs):
    def change(document):
        document["devices"]["cpu"]["fingerprint"]["cpu"] = UNRULY
        document["results"] += [document["results"][0] | {"id": f"{UNRULY}{i}"} for i in range(30)]

    markdown = against_changed(runs, change, "--markdown").text
    assert_stays_text(markdown)
    assert "- and 20 more" in markdown
    text = against_changed(runs, change, "--verbose").text
    assert text.count("@team") == 31
    assert "\x1b" not in text
