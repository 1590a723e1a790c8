"""The probes that need a GPU."""

import pytest
from conftest import BUILD, linear, messages

ONE_BAD_ROW_COUNT = {"shapes": {"M": [2, 1, 3], "N": 8, "K": 16}}

# kernel: (changes to the case, the check that must fail, words of its message)
FAULTS = {
    "default_stream": ({}, "bound", "outside"),
    "unjoined_stream": ({}, "memory", "another stream"),
    "waits_for_stream": ({}, "placement", "wait for the device"),
    "raw_device_sync": ({"invariant": "graph"}, "crash", '"graph"'),
    "copies_to_host": ({}, "placement", "1 transfer"),
    "syncs": ({}, "placement", "wait for the device"),
    "skips_last_row": ({}, "memory", "never written"),
    "writes_before_input": ({}, "memory", "outside the elements of x"),
    "truncating": ({"dtypes": "bf16", "families": "positive"}, "bias", "toward zero"),
    "narrow_split_k": ({"dtypes": "f16", "shapes": {"M": 24, "N": 64, "K": 4096}}, "noise", ""),
    "tf32": ({}, "noise", "predicted size"),
}


@pytest.fixture(scope="module")
def outcome(shared_project):
    if "cuda: available" not in shared_project("doctor").text:
        pytest.skip("no GPU")
    tf32 = {"families": "all", "contract": {"tf32": True}, "shapes": {"M": 64, "N": 64, "K": 1024}}
    shared_project.write(
        *(linear(kernel, kernel, **changes) for kernel, (changes, _, _) in FAULTS.items()),
        linear("sticky", "sticky_error", **ONE_BAD_ROW_COUNT),
        linear("graph", invariant="graph"),
        linear("memory", "holds_more_memory"),
        linear("tf32-stated", **tf32),
    )
    return shared_project.run("--device", "cuda", "--load", BUILD / "libplanted_cuda.so")


@pytest.mark.parametrize("kernel", FAULTS)
def test_a_planted_fault_trips_its_check(outcome, kernel):
    _, check, words = FAULTS[kernel]
    [result] = outcome.named(kernel)
    assert any(f["check"] == check and words in f["message"] for f in result["findings"]), messages(
        [result]
    )


def test_a_sticky_error_costs_one_case(outcome):
    assert [result["status"] for result in outcome.named("sticky")] == ["new", "wrong", "new"]


def test_peak_memory_is_exact(outcome):
    peaks = [outcome.named(name)[0]["measured"]["peak_bytes"] for name in ("graph", "memory")]
    assert peaks == [24 * 40 * 4, 24 * 40 * 4 + 40 * 256 * 4]


def test_sound_kernels_pass_in_a_graph_and_on_real_tf32(outcome):
    results = outcome.named("graph") + outcome.named("tf32-stated")
    assert {result["status"] for result in results} == {"new"}, messages(results)
