"""ggml's CPU backend, as it is and with planted faults."""

import json
import subprocess

import pytest
from conftest import GGML, ROOT, command_in, run_exported

RUN = ("run", "--device", "ggml:CPU")
QUICK = ("--shrink-seconds", 5)
LARGE = "ggml_mul_mat_id/large/float32/large/t=64,U=2,E=4,N=64,K=256/type=f16"
ORDINARY = "ggml_mul_mat/types/float32/normal/M=5,N=48,K=512,B=1,G=1,R=1/type="


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    return command_in(tmp_path_factory.mktemp("run"))(*RUN)


def checks(run):
    return {finding["check"] for result in run.results for finding in result["findings"]}


def contract(folder, *rules):
    file = folder / "contract.json"
    file.write_text(json.dumps({"format_version": 1, "rules": rules}))
    return {"GUARDBIT_GGML_CONTRACT": file}


def test_the_default_cases_find_the_overflow_and_count_what_is_unsupported(default_run):
    assert default_run.code == 0
    assert 'cause "x" reaches 7e+04 in token 0, past float16\'s 65504' in default_run.text
    (large,) = (result for result in default_run.results if result["id"] == LARGE)
    assert (large["status"], large["cause"]["kind"]) == ("known_failure", "overflow")
    assert "does not support this MUL_MAT on repacked weights (24 cases)" in default_run.text
    known = {r["op"] for r in default_run.results if r["status"] == "known_failure"}
    assert known == {"ggml_mul_mat", "ggml_mul_mat_id", "ggml_flash_attn_ext", "ggml_glu"}


def test_each_known_failure_fails_in_its_exported_program(default_run, tmp_path):
    bundles = [result["bundle"] for result in default_run.results if result["bundle"]]
    assert len(bundles) == 5
    for bundle in bundles:
        program = run_exported(tmp_path, default_run.folder / bundle)
        assert "not within" in program.stdout or "fatal error" in program.stderr
        assert program.returncode != 0
        assert "```c\n" in (tmp_path / "report/report.md").read_text()


@pytest.mark.parametrize(
    "case",
    [
        "mul_mat/heads/*M=3*B=2*/permuted/*q8_0",
        "mul_mat_id/routing/*t=3,U=3*/padded/shared_x=true*f16",
        "flash_attn_ext/settings/*Lq=20*max_bias=8.0,sinks=true,softcap=2.0",
        "soft_max/settings/*f16,max_bias=8.0*sinks=true",
        "rms_norm/heads/*N=64*/padded/weighted=true",
        "rope/scaling/*distant*neox=true,scaling=yarn",
        "glu/halves/*N=67*swapped*geglu",
        "glu/values/float32/wide/*swiglu_oai",
        "binary/functions/float32*permuted/function=div",
        "cpy/types/*q5_0",
    ],
)
def test_a_small_factor_fails_each_op_and_its_program_passes_once_that_is_gone(
    guardbit, planted, case
):
    run = guardbit(*RUN, "--filter", f"ggml_{case}", "--shrink-seconds", 0, **planted("factor"))
    (result,) = run.results
    assert (run.code, result["status"]) == (1, "wrong")
    assert "Does not reproduce" in guardbit("repro", result["bundle"]).text
    program = run_exported(run.folder, result["bundle"])
    assert (program.returncode, program.stdout[:5]) == (0, "0 of ")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("overrun", "wrote outside"),
        ("unwritten", "never written"),
        ("input", "changed its input x"),
        ("unsteady", "when the call is repeated"),
        ("abort", "signal 6"),
    ],
)
def test_the_probes_see_planted_faults(guardbit, planted, fault, words):
    run = guardbit(*RUN, "--filter", ORDINARY + "q4_k", *QUICK, **planted(fault))
    assert run.code == 1
    assert words in run.text


def test_a_known_failure_hides_no_other_fault_of_its_case(guardbit, planted):
    assert guardbit(*RUN, "--filter", LARGE).code == 0
    for fault in ("factor", "overrun", "hidden overflow"):
        assert guardbit(*RUN, "--filter", LARGE, *QUICK, **planted(fault)).code == 1


def test_known_unwritten_elements_hide_no_wrong_ones(guardbit, planted, tmp_path):
    rule = {"ops": "ggml_mul_mat", "known_unwritten": "planted"}
    run = (*RUN, "--filter", ORDINARY + "f32", *QUICK)
    known = guardbit(*run, **contract(tmp_path, rule), **planted("unwritten"))
    assert (known.code, known.results[0]["status"]) == (0, "known_failure")
    for fault in ("unwritten factor", "idle"):
        assert guardbit(*run, **contract(tmp_path, rule), **planted(fault)).code == 1


def test_cudas_block_sums_pass_only_with_their_rounding_point(guardbit, planted):
    run = (*RUN, "--filter", "ggml_mul_mat/values/*type=q4_0", "--shrink-seconds", 0)
    assert guardbit(*run, **planted("block sums")).code == 1
    cuda = {"GUARDBIT_GGML_CONTRACT": ROOT / "ggml/contracts/cuda.json"}
    assert guardbit(*run, **cuda, **planted("block sums")).code == 0


def test_a_report_names_the_build_of_ggml(guardbit, tmp_path):
    bundle = guardbit(*RUN, "--filter", LARGE, *QUICK).results[0]["bundle"]
    guardbit("repro", bundle, "--report", "report")
    assert "library: ggml 0.12.0" in (tmp_path / "report/report.md").read_text()


def test_an_op_may_have_ggmls_name(guardbit):
    assert {result["op"] for result in guardbit(*RUN, "--op", "Add").results} == {"ggml_binary"}


def test_a_known_abort_must_say_what_is_known(guardbit, tmp_path):
    rule = {"ops": "ggml_glu", "known_abort": {"says": "something else", "reason": "r"}}
    run = guardbit(*RUN, "--filter", "*float16/normal*swiglu_oai", **contract(tmp_path, rule))
    assert (run.code, checks(run)) == (1, {"crash"})


def test_a_contract_costs_precision_and_never_range(guardbit, tmp_path):
    strict = guardbit(*RUN, "--filter", ORDINARY + "q8_0", **contract(tmp_path))
    assert strict.results[0]["fits"] == {"may_round": ["x to int8 by 32"]}
    rule = {"ops": "ggml_mul_mat_id", "may_round": ["x to float16", "sums in float16"]}
    loose = guardbit(*RUN, "--filter", LARGE, *QUICK, **contract(tmp_path, rule))
    assert (loose.code, checks(loose)) == (1, {"range"})


@pytest.mark.parametrize(
    ("when", "code"),
    [
        ({"rows": {"min": 5}, "type": "Q8_0", "feature": "sse3"}, 0),
        ({"rows": {"min": 6}}, 1),
        ({"K": {"max": 511}}, 1),
        ({"N": {"not_multiple_of": 32}, "description": "*"}, 0),
        ({"N": {"not_multiple_of": 16}}, 1),
        ({"description": "llvmpipe*"}, 1),
        ({"type": ["q4_0", "f16"]}, 1),
        ({"precise": True}, 1),
        ({"feature": "FP16_VA"}, 1),
        ({"tokens": {"min": 1}}, 2),
    ],
)
def test_a_rule_holds_only_where_it_says(guardbit, tmp_path, when, code):
    rule = {"ops": "ggml_mul_mat", "when": when, "may_round": "x to int8 by 32"}
    run = guardbit(*RUN, "--filter", ORDINARY + "q8_0", *QUICK, **contract(tmp_path, rule))
    assert run.code == code


@pytest.mark.parametrize("file", sorted((ROOT / "ggml/contracts").iterdir()), ids=str)
def test_each_bundled_contract_can_be_read(guardbit, file):
    assert guardbit(*RUN, "--filter", "ggml_cpy/types", GUARDBIT_GGML_CONTRACT=file).code == 0


def test_baselines_notice_a_change_and_a_lost_case(guardbit, tmp_path):
    selection = (*RUN, "--op", "MUL_MAT_ID")
    guardbit(*selection)
    assert guardbit("accept").code == 0
    again = guardbit(*selection, "--require-baseline")
    assert {result["status"] for result in again.results} == {"pass", "known_failure", "skipped"}
    assert again.code == 0
    file = tmp_path / "baselines/ggml-cpu/ggml_mul_mat_id.json"
    file.write_text(file.read_text().replace(LARGE, LARGE + "0"))
    assert guardbit(*selection, "--allow-new").code == 1


def test_a_search_covers_sizes_that_no_block_divides(guardbit):
    selection = (*RUN, "--op", "mul_mat", "--search-cases", 300)
    run = guardbit(*selection)
    (search,) = run.searches
    assert (run.code, search["sizes"]["K"]["low"]) == (0, 1)
    assert search["passed"] > 200
    assert search["known"] > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--device", "ggml:Nothing"), "ggml:CPU"),
        (("--device", "ggml"), "as in ggml:CPU"),
        (("--device", "ggml:CPU", "--device", "cpu"), "apart"),
        (("--device", "ggml:CPU", "--kernel", "aten::linear"), "own kernels"),
    ],
)
def test_a_bad_request_is_explained(guardbit, arguments, words):
    run = guardbit("run", *arguments)
    assert (run.code, words in run.text) == (2, True)


def test_the_remedy_for_a_missing_adapter_builds_one(guardbit, tmp_path):
    run = guardbit(*RUN, GUARDBIT_GGML=tmp_path)
    assert run.code == 2
    remedy = run.text[run.text.index("cmake -S") : run.text.index("export")]
    path = f"PATH={ROOT}/.deps/bin:$PATH; export CMAKE_GENERATOR=Ninja; "
    subprocess.run(
        path + remedy.replace("=BUILD", f"={GGML}"), shell=True, cwd=tmp_path, check=True
    )
    run = guardbit(
        "run", "--device", "GGML:cpu", "--op", "rope", GUARDBIT_GGML=tmp_path / "adapter"
    )
    assert run.code == 0
