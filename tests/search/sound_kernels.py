"""Sound kernels with their own references, for no_false_alarm.py to load."""

import functools
import sys
from pathlib import Path

import guardbit
import reported

sys.path.append(str(Path(__file__).parents[1] / "python"))
import fused_kernels

for _name, (_make, _reference, _inputs, *_more) in reported.REPORTS.items():
    _declare = functools.partial(guardbit.declare, **(_more[0] if _more else {}))
    _declare(reference=_reference, inputs=_inputs, name=_name.replace(" ", "_"))(_make(False))

for _name, _subject in fused_kernels.SUBJECTS.items():
    _declare = functools.partial(guardbit.declare, **_subject.settings)
    _declare(reference=_subject.reference, inputs=_subject.inputs(0), name=_name.replace(" ", "_"))(
        _subject.sound[0]
    )
