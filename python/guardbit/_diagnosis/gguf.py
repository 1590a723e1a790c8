"""The report on a GGUF model. harness/run/ggml/diagnosis.cpp runs it and judges its nodes."""

import collections
import json
import math
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from _guardbit_launcher import LIBRARIES
from torch import nn

from guardbit import _native
from guardbit._diagnosis.blame import Conclusion
from guardbit._diagnosis.interception import Site
from guardbit._diagnosis.judging import Grade, Outcome
from guardbit._diagnosis.outputs import in_words
from guardbit._diagnosis.records import Range, Record
from guardbit._diagnosis.report import Diagnosis, counted
from guardbit._diagnosis.running import report_on
from guardbit._diagnosis.watching import Evidence
from guardbit._report import Report

Found = Mapping[str, Any]

# Fusing changes a few roundings. A sound backend stays far below this, unless a near tie between
# two experts falls the other way.
_MOST_DRIFT_OF_FUSION = 0.05
_PRODUCTS = ("MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT")


def _judge_nodes(file: Path, device: str, prompt: str, new_tokens: int, out: Path) -> Found:
    """In a process of its own, since ggml aborts on a failed assertion."""
    given = {
        "model": file,
        "device": device,
        "prompt": prompt,
        "new-tokens": new_tokens,
        "out": out,
    }
    command = [f"{LIBRARIES}/guardbit", "judge-nodes", *(f"--{a}={b}" for a, b in given.items())]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if run.returncode != 0:
        said = run.stderr.strip()[-2000:].replace("guardbit: ", "")
        died = f"llama died of signal {-run.returncode}. " * (run.returncode < 0)
        raise _native.UsageError(died + said)
    found: Found = json.loads(run.stdout.splitlines()[-1])
    return found


def _record(node: Found, module: nn.Module) -> Record:
    grade = Grade[node["grade"]]
    share = node.get("share") or (1e6 if grade is Grade.WRONG else 0)
    outcome = Outcome(
        grade, share, reason=node.get("reason", ""), is_sampled=node.get("is_sampled", False)
    )
    size = math.nan if node.get("largest") is None else node["largest"]
    span = Range(getattr(torch, node["dtype"]), size) if "dtype" in node else Range()
    return Record(
        Site(node["op"], module, "", 0), outcome, span, overflows=node.get("overflows", False)
    )


def _off(distance: float | None) -> str:
    return in_words(math.inf if distance is None else distance)


def _blame_kernel(culprit: Found, records: Sequence[Record], conclusion: Conclusion) -> None:
    result, record = culprit["result"], records[culprit["number"]]
    conclusion.verdict, conclusion.culprit = "kernel", record
    document = {"verdict": "wrong", "text": "", "looser_contract": None, "results": [result]}
    report = Report(json.dumps(document | {"problems": [], "searches": []}))
    conclusion.evidence = Evidence(report, record.outcome.is_sampled)
    conclusion.notes += [f"Note: {line}." for line in result["notes"]]
    conclusion.notes += [f"By itself the node {line}." for line in result["shrunk"][1:]]
    if not culprit["can_be_mended"]:
        conclusion.proof = ["none, as the output is not finite even with all wrong nodes replaced"]
        return
    exact = f"{counted(culprit['replaced'], 'wrong call')} replaced by the exact result"
    conclusion.proof = [f"against a run with {exact}, the output is {_off(culprit['before'])}"]
    conclusion.proof.append(f"with only this node's calls replaced, {_off(culprit['after'])}")


def _conclude(found: Found, records: Sequence[Record], device: str) -> Conclusion:
    conclusion = Conclusion()
    overflow = next((record for record in records if record.overflows), None)
    unwatched = found["unwatched"]
    wrong = next((record for record in records if record.outcome.grade is Grade.WRONG), None)
    unjudged = [r for r in records if r.outcome.grade is Grade.UNJUDGED and r.site.op in _PRODUCTS]
    if "culprit" in found and records[found["culprit"]["number"]] is wrong:
        _blame_kernel(found["culprit"], records, conclusion)
    elif wrong:
        conclusion.verdict, conclusion.culprit = "kernel", wrong
    elif overflow and not found["is_finite"]:
        conclusion.verdict, conclusion.culprit = "precision", overflow
        conclusion.cause = "it is right, but its result overflows its type, and the output is lost"
    elif not found["is_finite"]:
        conclusion.doubt = "the output is not finite"
    elif unwatched is None or unwatched > _MOST_DRIFT_OF_FUSION:
        conclusion.doubt = "a run with fused nodes gives another output"
    elif unjudged:
        conclusion.doubt = f"{counted(len(unjudged), 'product')} could not be judged"

    if found["is_finite"]:
        fused = "gives the same logits" if unwatched == 0 else f"is {_off(unwatched)}"
        conclusion.notes.append(
            f"Watching keeps the backend from fusing nodes. A run that is not watched {fused}."
        )
    places = collections.Counter(node["device"] for node in found["nodes"])
    shares = ", ".join(f"{count} on {name}" for name, count in places.most_common())
    conclusion.notes.append(f"ggml {found['version']} ran the nodes: {shares}.")
    if device.partition(":")[2].lower() not in map(str.lower, places):
        conclusion.doubt = f"no node ran on {device}"
    return conclusion


def diagnose_gguf(file: Path, device: str, prompt: str, new_tokens: int, out: Path) -> Diagnosis:
    """`device` is a name such as "ggml:CPU"."""
    found = _judge_nodes(file, device, prompt, new_tokens, out)
    # A report knows a place by its module.
    modules: dict[str, nn.Module] = collections.defaultdict(nn.Module)
    records = [_record(node, modules[node["name"]]) for node in found["nodes"]]
    names = {module: name for name, module in modules.items()}
    return report_on(records, _conclude(found, records, device), names, out, wants_page=True)
