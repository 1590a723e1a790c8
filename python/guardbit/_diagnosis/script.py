"""Diagnoses a script, which runs only once: a second run could repeat what it writes or sends."""

import math
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _pop_mode_temporarily

from guardbit import _native
from guardbit._diagnosis.blame import Conclusion
from guardbit._diagnosis.interception import Args, Kwargs, Run, Site, showing_calls_to
from guardbit._diagnosis.ops import Invocation
from guardbit._diagnosis.pairing import names_within
from guardbit._diagnosis.report import Diagnosis
from guardbit._diagnosis.running import examine, report_on
from guardbit._diagnosis.state import is_lazy
from guardbit._diagnosis.subject import Subject
from guardbit._diagnosis.watching import Setup, Watch


class _Script(Watch):
    """Each call of a model is diagnosed, and then made for real. Other ops are only judged."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, False, None)
        self.undo = None
        self.found = Conclusion()

    def op(self, invocation: Invocation, site: Site, run: Callable[[Invocation], Any]) -> Any:
        if self.modules or self.found.culprit:
            return run(invocation)
        result = super().op(invocation, site, run)
        if self.first_wrong:
            self.found = Conclusion("kernel", self.first_wrong, self.evidence)
            self.found.proof = ["none: the call is in no forward pass, and a script runs only once"]
        return result

    def module(self, module: nn.Module, args: Args, kwargs: Kwargs, site: Site) -> Any:
        is_diagnosed = len(self.modules) == 1 and not self.found.culprit
        if is_diagnosed and any(map(is_lazy, module.modules())):
            self._list(site, "its first call makes its weights")
        elif is_diagnosed and torch._C._current_autograd_node() is None:
            with _pop_mode_temporarily(), showing_calls_to(None):
                first, found = examine(Subject(module, args, kwargs, False, False), self.setup)
            self.records += first.records
            self.roots[module] = None
            self._keep(found)
        return Run.module(self, module, args, kwargs, site)

    def _keep(self, found: Conclusion) -> None:
        """The worst, with the notes of all."""
        old = self.found
        if found.culprit or (found.distance or 0) >= (old.distance or 0):
            self.found = found
        self.found.notes = [*dict.fromkeys(old.notes + found.notes)]
        self.found.doubt = old.doubt or found.doubt

    def conclude(self) -> Conclusion:
        """An overflow outside a model is to blame if a NaN follows it."""
        outside = [i for i, r in enumerate(self.records) if r.overflows and r.site.module is None]
        if self.found.culprit or not outside:
            return self.found
        first, later = self.records[outside[0]], self.records[outside[0] :]
        if any(math.isnan(record.range.largest) for record in later):
            cause = "it is right, but its result overflows its dtype, and a NaN follows"
            return Conclusion("precision", first, cause=cause, notes=self.found.notes)
        place = f"{first.site.file}, line {first.site.line}"
        self.found.notes.append(f"{first.site.op} overflows ({place}), but no NaN follows.")
        return self.found


def diagnose_script(file: Path, arguments: Sequence[str], setup: Setup) -> Diagnosis:
    """The report on as much as ran."""
    script, is_complete = _Script(setup), False
    sys.argv = [str(file), *arguments]
    sys.path[0] = os.path.dirname(file.resolve())
    try:
        with script.running():
            runpy.run_path(str(file), run_name="__main__")
        is_complete = True
    except SystemExit as end:
        is_complete = not end.code
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
    except KeyboardInterrupt:
        pass
    except _native.UsageError:
        raise
    except Exception:
        traceback.print_exc()
    setup.progress.clear()
    found = script.conclude()
    if script.found.culprit:
        found.notes.append("What the script ran after the culprit was not judged.")
    if not is_complete:
        found.doubt = "the script did not come to its end"
    return report_on(script.records, found, names_within(script.roots), setup.out, True)
