"""`guardbit bench`. Nothing here depends on how long a kernel takes."""

import json

import pytest
from conftest import BUILD, Outcome, checks, messages

PLANTED = ("--load", BUILD / "libplanted.so")
BURDENED = ("--load", BUILD / "libplanted_speed.so")
LINEAR = ("--op", "linear", "--size", "M=1,N=40,K=256", "--dtype", "f32")
HEAD = ("--op", "lm_head", "--size", "t=4,H=32,V=9000")


def bench(project, *arguments, env=None):
    # One thread cannot be kept waiting at a barrier while other tests have the cores.
    env = {"OMP_NUM_THREADS": "1"} | (env or {})
    ran = project("bench", "--seconds", "0.01", *arguments, env=env)
    file = project.folder / "reports/latest/bench.json"
    results = json.loads(file.read_text())["results"] if file.exists() else []
    return Outcome(ran.code, ran.text, results)


def speed_file(project):
    return project.folder / "baselines/cpu/speed.json"


def accept(project, *arguments):
    """Accepts, then lowers each stored ratio so far that no timing is slower."""
    assert bench(project, *arguments, "--baselines", "baselines", "--accept").code == 0
    document = json.loads(speed_file(project).read_text())
    for machines in document["workloads"].values():
        for record in machines.values():
            record["ratio"]["value"] = 1e-9
    speed_file(project).write_text(json.dumps(document))
    return document


def test_every_quick_workload_is_timed_beside_peers_that_agree_with_it(project):
    ran = bench(project, "--baselines", "baselines")
    assert (ran.code, set(ran.statuses)) == (0, {"new"}), ran.text
    assert [result["id"] for result in ran.results] == bench(project, "--list").text.split()
    peers = {result["op"]: len(result["timing"]["peers"]) for result in ran.results}
    assert peers == {
        "capture_copy": 1,
        "expert_matmul": 2,
        "gemm_4bit": 2,
        "lm_head": 1,
        "lm_head_backward": 2,
        "moe_ffn": 2,
    }
    assert all(result["notes"] == [] for result in ran.results), ran.text
    assert "vs dense linear" in ran.text

    copy = ran.results[0]["timing"]
    assert (copy["peak_bytes"], copy["peers"][0]["peak_bytes"]) == (0, 64 * 4096 * 4)
    document = json.loads((project.folder / "reports/latest/bench.json").read_text())
    assert document["format_version"] == 1
    if bandwidth := document["devices"]["cpu"]["bytes_per_second"]:  # A busy machine has none.
        moved = copy["share_of_bandwidth"] * bandwidth * copy["seconds"]
        assert moved == pytest.approx(64 * 4096 * (4 + 4 + 2))
    assert not (project.folder / "baselines").exists()


def test_five_percent_more_memory_fails(project):
    document = accept(project, *HEAD)
    before = speed_file(project).read_text()
    ((record,),) = (machines.values() for machines in document["workloads"].values())
    gate = (*HEAD, *BURDENED, "--baselines", "baselines", "--require-baseline")
    assert bench(project, *gate).code == 0

    ran = bench(project, *gate, env={"PLANTED_BYTES": str(record["peak_bytes"] // 20)})
    assert (ran.code, ran.statuses) == (1, ["more_memory"])
    assert "(+5.0%)" in messages(ran.results)
    assert speed_file(project).read_text() == before


def test_a_changed_default_is_reported_with_the_change_in_memory(project):
    backward = ("--op", "lm_head_backward", "--size", "t=4,H=8,V=20000")
    accept(project, *backward)
    faulty = ("--kernel", "faults::lm_head_default_flipped", "--baselines", "baselines")
    ran = bench(project, *backward, *faulty)
    assert checks(ran.results) == {"options"}
    assert "chunk_size: disabled → 8192; peak memory: " in ran.text


@pytest.mark.parametrize(("kernel", "check"), [("dropped_tail", "bound"), ("segfaults", "crash")])
def test_a_wrong_kernel_is_neither_timed_nor_accepted(project, kernel, check):
    ran = bench(project, *LINEAR, *PLANTED, "--kernel", f"planted::{kernel}", "--accept")
    assert (ran.code, ran.statuses) == (1, ["wrong"])
    assert check in checks(ran.results)
    assert ran.results[0]["timing"] is None
    assert not speed_file(project).exists()


def test_a_users_kernel_has_a_peer_and_needs_a_baseline_of_its_own(project):
    accept(project, *LINEAR)
    ran = bench(project, *LINEAR, *PLANTED, "--kernel", "planted::sound", "--require-baseline")
    assert (ran.code, ran.statuses) == (1, ["new"])
    assert [peer["name"] for peer in ran.results[0]["timing"]["peers"]] == ["aten::linear"]


def test_sizes_and_dtypes_are_read_as_people_type_them(project):
    typed = ("--op", "Linear", "--size", "k=256, n=40, m=24", "--dtype", "torch.float32")
    listed = bench(project, *typed, "--list").text
    assert listed == "linear/speed/float32/normal/M=24,N=40,K=256\n"


RECORD = {"kernel": "k", "options": {}, "peer": "p", "peak_bytes": 0}
BAD_FILES = {
    "syntax error": "{",
    "newer than this guardbit reads": {"format_version": 2},
    "not a speed baseline": {"format_version": 1, "fingerprints": {}, "workloads": {"a": {"b": 1}}},
    "is not possible": {
        "format_version": 1,
        "fingerprints": {},
        "workloads": {"a": {"b": RECORD | {"ratio": {"value": 0, "spread": 0.1}}}},
    },
}


@pytest.mark.parametrize("complaint", BAD_FILES)
def test_a_bad_baseline_is_refused_and_kept(project, complaint):
    contents = BAD_FILES[complaint]
    text = contents if isinstance(contents, str) else json.dumps(contents)
    speed_file(project).parent.mkdir(parents=True)
    speed_file(project).write_text(text)
    ran = bench(project, *LINEAR, "--baselines", "baselines", "--accept")
    assert (ran.code, ran.results) == (2, [])
    assert "speed.json" in ran.text and complaint in ran.text
    assert speed_file(project).read_text() == text


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--load mine.py", "cannot time a Python kernel"),
        ("--device sim", "no speed to time"),
        ("--filter nothing", "nothing is selected"),
        ("--size M=1", "say which with --op"),
        ("--op linear --size M=1,N=1", '"K"'),
        ("--op linear --size M=1,N=16777216,K=16777216", "past the limit"),
        ("--op route", "give one with --size"),
        ("--op lm_head --set chunksize=512", "chunk_size"),
    ],
)
def test_a_bad_request_says_what_is_wrong(project, arguments, complaint):
    ran = bench(project, *arguments.split())
    assert ran.code == 2
    assert complaint in ran.text
