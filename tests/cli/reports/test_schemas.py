"""The published JSON Schemas, against every shipped file, fresh output, and bad files."""

import json

import pytest
from conftest import ROOT, linear
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

CASE_FILES = [
    file
    for folder in ("cases", "tests", "examples")
    for file in sorted((ROOT / folder).rglob("*.json"))
    if "formats" not in file.parts
]
BASELINE_FILES = sorted((ROOT / "baselines").rglob("*.json"))


def closed(schema):
    """The schema with no unknown key allowed, so that it cannot fall behind the writers."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if "properties" in schema else {}
    return extra | {key: closed(value) for key, value in schema.items()}


def complaints(kind, document, adapt=closed):
    schemas = {f.name: adapt(json.loads(f.read_text())) for f in (ROOT / "schemas").iterdir()}
    registry = Registry().with_resources((n, Resource.from_contents(s)) for n, s in schemas.items())
    validator = Draft202012Validator(schemas[f"{kind}.schema.json"], registry=registry)
    return [f"{e.json_path}: {e.message[:200]}" for e in validator.iter_errors(document)]


def as_published(schema):
    return schema


def test_the_schemas_are_schemas():
    files = sorted((ROOT / "schemas").iterdir())
    assert len(files) == 3
    for file in files:
        Draft202012Validator.check_schema(json.loads(file.read_text()))


@pytest.mark.parametrize(("kind", "files"), [("cases", CASE_FILES), ("baselines", BASELINE_FILES)])
def test_every_shipped_file_is_valid(kind, files):
    assert len(files) >= 10
    for file in files:
        assert complaints(kind, json.loads(file.read_text())) == [], file


@pytest.fixture(scope="module")
def fresh(shared_project):
    project = shared_project
    known = {"fail": {"check": "bound", "reason": "it drops a term"}}
    sound = [linear("sound"), linear("warns", "warns_once"), linear("ties", families="integers")]
    project.write(*sound, linear("known", "dropped_tail", expect=known))
    project.run()
    assert project("accept").code == 0
    faulty = [linear(kernel, kernel) for kernel in ("tf32", "throws", "absent", "skips_last_row")]
    project.write(*sound, linear("known", "dropped_tail", expect=known), linear("new"), *faulty)
    outcome = project.run("--device", "cpu", "--device", "sim", "--shrink-seconds", "0.2")
    assert {"pass", "new", "known_failure", "wrong", "error"} <= set(outcome.statuses)
    return project.folder


def test_fresh_results_and_baselines_are_valid(fresh):
    results = json.loads((fresh / "reports/latest/results.json").read_text())
    assert complaints("results", results) == []
    assert (
        complaints("baselines", json.loads((fresh / "baselines/cpu/linear.json").read_text())) == []
    )
    assert complaints("results", results | {"a_later_key": 1}, as_published) == []


def test_a_merge_with_gaps_and_benchmarks_is_valid(fresh, project):
    project("bench", "--op", "capture_copy", "--seconds", "0.5", "--out", "bench")
    project("report", fresh / "reports/latest", "bench", "absent", "--expect-device", "mps")
    merged = json.loads((project.folder / "reports/latest/results.json").read_text())
    assert len(merged["gaps"]) == 2
    assert merged["benchmarks"][0]["results"][0]["timing"]
    assert complaints("results", merged) == []


@pytest.mark.parametrize("kind", ["results", "baselines"])
def test_files_of_earlier_releases_are_valid(kind):
    files = sorted((ROOT / "tests/formats").glob(f"{kind[:-1]}*.json"))
    assert files
    for file in files:
        assert complaints(kind, json.loads(file.read_text())) == []


@pytest.mark.parametrize(
    "changes",
    [
        {"shape": {}},
        {"dtypes": "bf17"},
        {"dtypes": []},
        {"layouts": ["diagonal"]},
        {"devices": "tpu"},
        {"tier": "weekly"},
        {"shapes": {"M": -1, "N": 1, "K": 1}},
        {"shapes": [{"M": [1.5], "N": 1, "K": 1}]},
        {"inputs": "dump.safetensors"},
        {"reference": "graph.safetensors"},
        {"calls": 0},
        {"contract": {"tf32": "yes"}},
        {"expect": {"fail": {"check": "bound"}}},
        {"invariant": [{"options": {}, "kernel": "a::b"}]},
    ],
    ids=str,
)
def test_the_schema_and_the_command_both_refuse_a_bad_case(project, changes):
    file = project.write(linear("a") | changes)
    assert complaints("cases", json.loads(file.read_text()), as_published)
    assert project("list").code == 2


@pytest.mark.parametrize(
    ("entry", "valid"),
    [
        ({"name": "a", "reference": "graph.safetensors", "kernel": "mine"}, True),
        ({"name": "a", "op": "linear", "inputs": {"x": {"file": "f", "tensor": "t"}}}, True),
        (linear("a", dtypes=["torch.bfloat16", "half"], invariant="threads"), True),
        ({"name": "a", "op": "linear"}, False),
        ({"name": "a", "inputs": "dump.safetensors"}, False),
    ],
)
def test_an_entry_needs_an_op_with_its_inputs_or_a_reference(entry, valid):
    assert (complaints("cases", {"format_version": 1, "cases": [entry]}) == []) == valid


def first_case(baselines):
    return next(iter(baselines["cases"].values()))


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("results", lambda d: d.update(format_version=2)),
        ("results", lambda d: d.update(gaps=["a shard"])),
        ("results", lambda d: d["results"][0].update(status="fine")),
        ("results", lambda d: d["results"][0].pop("findings")),
        ("results", lambda d: d["results"][0]["measured"].update(bits="xyz")),
        ("results", lambda d: d["results"][0]["errors"].update(histogram=[1, 2])),
        ("results", lambda d: d["devices"]["cpu"].update(type="../cpu")),
        ("baselines", lambda d: d.update(format_version=2)),
        ("baselines", lambda d: d.pop("cases")),
        ("baselines", lambda d: first_case(d).pop("input_hash")),
        ("baselines", lambda d: first_case(d)["behaviour"].update(warnings=-1)),
        ("baselines", lambda d: first_case(d).update(machines={"here": {}})),
    ],
)
def test_a_spoilt_file_is_refused(fresh, kind, spoil):
    file = "reports/latest/results.json" if kind == "results" else "baselines/cpu/linear.json"
    document = json.loads((fresh / file).read_text())
    spoil(document)
    assert complaints(kind, document, as_published)


def test_a_search_matches_the_schema(project):
    project.write(linear("a", mode="no_grad"))
    assert project.run("cases", "--search-cases", "40").code == 0
    assert project.read()["searches"] and complaints("results", project.read()) == []
