"""Proves the speed gate on the quick workloads.

Unchanged code must pass every run, with under 5% of the comparisons too noisy. A planted slowdown
of 10% must fail. So must one of 25%, with no workload called the same, and 5% more memory in each
workload. A kernel that is wrong only at a size too
large to verify must not be timed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seconds", default="20", help="as for guardbit bench")
    args = parser.parse_args()
    burdened = ("--load", args.build / "libplanted_speed.so")
    held = []

    with tempfile.TemporaryDirectory() as folder:

        def bench(title, *arguments, code, allowed, planted=None, seconds=args.seconds):
            command = [args.build / "guardbit", "bench", "--baselines", folder, "--out", folder]
            command += ["--seconds", seconds]
            ran = subprocess.run(
                [*command, "--require-baseline", *arguments],
                env=os.environ | (planted or {}),
                stdout=subprocess.PIPE,
                text=True,
                check=False,
            )
            results = json.loads(Path(folder, "bench.json").read_text())["results"]
            statuses = Counter(result["status"] for result in results)
            held.append(ran.returncode == code and statuses.keys() <= allowed)
            print(f"{title}: {dict(statuses)}", "" if held[-1] else f"\n{ran.stdout}", flush=True)
            return results

        accepted = bench("accept", "--accept", code=0, allowed={"new"})
        unchanged = [
            result["status"]
            for run in range(1, args.runs + 1)
            for result in bench(f"unchanged {run}", code=0, allowed={"same", "faster", "too_noisy"})
        ]
        print(f"too noisy: {unchanged.count('too_noisy')} of {len(unchanged)}")
        held.append(unchanged.count("too_noisy") < 0.05 * len(unchanged))
        slow = {"PLANTED_SLOWDOWN": "0.1"}
        bench(
            "10% slower", *burdened, code=1, allowed={"slower", "too_noisy", "same"}, planted=slow
        )
        slow = {"PLANTED_SLOWDOWN": "0.25"}
        bench(
            "25% slower",
            *burdened,
            code=1,
            allowed={"slower", "too_noisy"},
            planted=slow,
            seconds="4",
        )
        for result in accepted:
            only = ("--filter", result["id"])
            large = {"PLANTED_BYTES": str(max(1, result["timing"]["peak_bytes"] // 20))}
            title = f"5% more memory in {result['id']}"
            bench(
                title, *burdened, *only, code=1, allowed={"more_memory"}, planted=large, seconds="1"
            )
        huge = ("--op", "gemm_4bit", "--size", "M=1024,N=4096,K=8192")
        wrong = {"PLANTED_WRONG_FROM": "1024"}
        bench("wrong at full size", *burdened, *huge, code=1, allowed={"wrong"}, planted=wrong)

    print(f"{sum(held)} of {len(held)} checks held")
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
