"""Case files and selections, as users write them."""

import json
import shlex

import pytest
from conftest import ROOT, linear


def test_a_grid_expands_to_stable_ids(project):
    shapes = {"M": [1, 2], "N": 3, "K": 64}
    entry = {"name": "grid", "op": "gemm_4bit", "dtypes": "bf16", "shapes": shapes}
    project.write(entry | {"arguments": {"nested": True}, "layouts": ["contiguous", "offset"]})
    assert project("list").text.splitlines() == [
        "gemm_4bit/grid/bfloat16/normal/M=1,N=3,K=64/nested=true",
        "gemm_4bit/grid/bfloat16/normal/M=1,N=3,K=64/offset/nested=true",
        "gemm_4bit/grid/bfloat16/normal/M=2,N=3,K=64/nested=true",
        "gemm_4bit/grid/bfloat16/normal/M=2,N=3,K=64/offset/nested=true",
    ]


def test_bom_crlf_letter_case_and_dtype_spellings_change_nothing(project):
    file = project.write(linear("a", dtypes="bf16", families="positive"))
    clean = project.run().results
    entry = {"Name": "a", "OP": "Linear", "kernel": "torch.ops.planted.sound"}
    entry |= {
        "dtypes": ["torch.BFloat16"],
        "families": "Positive",
        "shapes": {"m": 24, "n": 40, "k": 256.0},
    }
    text = json.dumps({"format_version": 1, "Cases": [entry]}, indent=1)
    file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    [result] = project.run().results
    assert result | {"kernel": "planted::sound"} == clean[0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"familys": "normal"}, 'cases[0]: unknown key "familys"; did you mean "families"?'),
        (
            {"dtypes": ["f32", "bfloat61"]},
            'cases[0].dtypes[1]: unknown dtype "bfloat61"; did you mean "bfloat16"?',
        ),
        ({"op": "liner"}, 'did you mean "linear"?'),
        ({"expect": {"fail": {"check": "rnage", "reason": ""}}}, 'did you mean "range"?'),
        ({"shapes": {"M": 1, "N": 1}}, 'cases[0].shapes: the key "K" is missing'),
        ({"shapes": {"M": 1, "N": 0, "K": 1}}, "cases[0].shapes.N: expected a whole number from 1"),
        ({"shapes": {d: list(range(1, 100)) for d in "MNK"}}, "more than 100000 cases"),
        ({"shapes": dict.fromkeys("MNK", 10**7)}, "past the limit"),
        ({"families": []}, "the list is empty"),
        ({"families": ["normal", "Normal"]}, "is also made by"),
        ({"kernel": "planted::suond"}, 'did you mean "planted::sound"?'),
        ({"kernel": "guardbit::lm_head"}, "does not take the arguments of linear"),
        (
            {"kernel": "planted::order_by_option", "options": {"reverse": 1}},
            'did you mean "reversed"?',
        ),
        ({"kernel": "planted::order_by_option", "options": {"reversed": "yes"}}, "takes bool"),
    ],
)
def test_a_mistake_names_the_file_the_place_and_the_fix(project, changes, words):
    project.write(linear("a") | changes)
    outcome = project.run()
    assert outcome.code == 2
    assert "cases.json" in outcome.text
    assert words in " ".join(outcome.text.split())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "line 1"),
        ('{"cases": []}', '"format_version" is missing'),
        ('{"format_version": 9, "novelty": 1}', "format version 9 is newer"),
        ('{"format_version": 1, "cases": [], "cases": []}', "appears twice"),
        pytest.param("[" * 100_000, "nested more than", id="deep"),
    ],
)
def test_a_malformed_file_is_refused(project, text, words):
    project.write().write_text(text)
    outcome = project("list")
    assert outcome.code == 2
    assert words in outcome.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--filter", "nothing"], "nothing is selected"),
        (["--op", "lm_head"], "nothing is selected"),
        (["--device", "gpu"], 'unknown device "gpu"'),
        (["--device", "cuda:99"], "cuda:99 is not available"),
        (["--shard", "0/2"], "from 1 to N"),
        (["--load", "absent.so"], "cannot load absent.so"),
        (["absent.json"], "cannot read"),
        (["--frobnicate"], "--frobnicate"),
    ],
)
def test_a_run_that_cannot_be_done_exits_2(project, arguments, words):
    project.write(linear("a"))
    outcome = project.run(*arguments)
    assert outcome.code == 2
    assert words in outcome.text


def test_shards_part_the_cases_and_nightly_includes_quick(project):
    def ids(*arguments):
        return project("list", ROOT / "cases", *arguments).text.splitlines()

    quick = ids()
    assert sorted(ids("--shard", "1/2") + ids("--shard", "2/2")) == sorted(quick)
    assert set(quick) < set(ids("--tier", "nightly"))


def test_every_op_has_a_nightly_case(project):
    quick, nightly = (set(project("list", "--tier", t).text.split()) for t in ("quick", "nightly"))
    assert {id.split("/")[0] for id in nightly - quick} == {id.split("/")[0] for id in quick}


def test_the_rerun_line_reruns_just_that_case(project):
    project.write(linear("it's $odd [1]", "zeros"), linear("other", "zeros"))
    first = project.run("--seed", 3).results[0]
    assert project(*shlex.split(first["rerun"])[1:]).results == [first]


def test_doctor_shows_devices_versions_and_switches(project):
    text = project("doctor").text
    for words in ("cpu: available", "sim: available", "cuda:", "mps:", "libtorch", "cublas_tf32"):
        assert words in text


def test_a_whole_id_selects_one_case(project):
    project.write(linear("a", shapes={"M": 1, "N": 1, "K": [1, 16]}))
    name = "linear/a/float32/normal/M=1,N=1,K=1"
    assert project("list", "--filter", name).text.splitlines() == [name]
