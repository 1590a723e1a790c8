"""A diagnosis as one HTML file, with no script. Text from a run is escaped as it is put in."""

import html
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from string import Template

import torch
from torch import nn

from guardbit import _native
from guardbit._diagnosis.interception import Site
from guardbit._diagnosis.judging import Grade
from guardbit._diagnosis.records import Record
from guardbit._diagnosis.report import Diagnosis, printable
from guardbit._tracing.steps import dtype_name

_WIDTH, _HEIGHT, _LEFT, _TOP = 1200, 130, 64, 22
_MOST_BARS = 560
_MOST_ROWS = 5000
_MOST_LABELS = 12
_TONES = {"kernel": "wrong", "precision": "inconclusive", "clean": "pass"}
# The worst last.
_KINDS = {
    Grade.RIGHT: "right",
    Grade.UNJUDGED: "unjudged",
    Grade.QUANTISED: "rounds",
    Grade.ROUNDS: "rounds",
    Grade.WRONG: "past",
}


def _text(value: object) -> str:
    return html.escape(printable(str(value)))


def _height_of_share(record: Record) -> float:
    """The limit is at 3/4, and 1000 times it at the top."""
    share = record.outcome.share
    return 0.75 * share if share <= 1 else 0.75 + min(math.log10(share), 3) / 12


def _octaves(dtype: torch.dtype) -> tuple[float, float]:
    limits = torch.finfo(dtype)
    return math.log2(limits.smallest_normal), math.log2(limits.max)


def _height_of_value(record: Record) -> float:
    """The dtype's least normal number is at 1/8, and its largest at 7/8."""
    if record.range.dtype is None or record.range.largest == 0:
        return 0
    if record.overflows or not math.isfinite(record.range.largest):
        return 1
    low, high = _octaves(record.range.dtype)
    return max(1 / 8 + 3 / 4 * (math.log2(record.range.largest) - low) / (high - low), 0.02)


def _share_kind(record: Record) -> str:
    return _KINDS[record.outcome.grade]


def _value_kind(record: Record) -> str:
    if record.overflows:
        return "past"
    return "right" if math.isfinite(record.range.largest) else "unjudged"


def _share_in_words(record: Record) -> str:
    outcome = record.outcome
    if outcome.grade is Grade.UNJUDGED:
        return "not judged"
    grade = "" if outcome.grade is Grade.RIGHT else f"{outcome.grade.value}, "
    return grade + (f"{outcome.share:.0%}" if outcome.share < 10 else f"{outcome.share:.2g}×")  # noqa: RUF001


def _value_in_words(record: Record) -> str:
    if record.range.dtype is None:
        return ""
    largest = "overflows" if record.overflows else f"{record.range.largest:.4g}"
    return f"{largest} in {dtype_name(record.range.dtype)}"


@dataclass(frozen=True)
class _Scale:
    height: Callable[[Record], float]
    kind: Callable[[Record], str]
    words: Callable[[Record], str]
    marks: Mapping[float, str]
    """The last is the limit."""

    def worst(self, records: Sequence[Record]) -> Record:
        order = [*_KINDS.values()]
        return max(records, key=lambda each: (order.index(self.kind(each)), self.height(each)))

    def cell(self, records: Sequence[Record]) -> str:
        record = self.worst(records)
        bar = f'<i class="{self.kind(record)}" style="width: {self.height(record):.1%}"></i>'
        mark = f'<b style="left: {max(self.marks):.1%}"></b>'
        track = f'<span class="track" aria-hidden="true">{bar}{mark}</span>'
        return f'<td>{track}</td><td class="number">{_text(self.words(record))}</td>'


_SHARE = _Scale(
    _height_of_share, _share_kind, _share_in_words, {0: "0", 0.375: "50%", 0.75: "limit"}
)
_VALUE = _Scale(_height_of_value, _value_kind, _value_in_words, {1 / 8: "least", 7 / 8: "largest"})


@dataclass(frozen=True)
class _Calls:
    records: Sequence[Record]
    names: Mapping[nn.Module, str]
    culprit: Record | None

    def name(self, site: Site) -> str:
        return self.names.get(site.module, "")

    def chart(self, scale: _Scale, label: str) -> str:
        step = math.ceil(len(self.records) / _MOST_BARS) or 1
        width = (_WIDTH - _LEFT) * step / max(len(self.records), 1)
        bottom = _TOP + _HEIGHT
        parts, marks = [], []
        for n, start in enumerate(range(0, len(self.records), step)):
            group = self.records[start : start + step]
            is_culprit = any(record is self.culprit for record in group)
            record = self.culprit if is_culprit and self.culprit else scale.worst(group)
            x, height = _LEFT + n * width, max(scale.height(record) * _HEIGHT, 2)
            title = f"{record.site.op} in {self.name(record.site)}: {scale.words(record)}"
            parts.append(
                f'<rect class="{scale.kind(record)}" x="{x:.1f}" y="{bottom - height:.1f}" '
                f'width="{min(width * 0.85, 40):.1f}" height="{height:.1f}">'
                f"<title>{_text(title)}</title></rect>"
            )
            if is_culprit:
                middle = x + min(width * 0.85, 40) / 2
                side = "start" if middle < _WIDTH - 80 else "end"
                marks.append(
                    f'<a href="#culprit" class="culprit"><path d="M{middle - 6:.1f} 8h12l-6 11z"/>'
                    f'<text class="{side}" x="{middle + (10 if side == "start" else -10):.1f}" '
                    'y="17">culprit</text></a>'
                )
        for level, word in scale.marks.items():
            y, kind = bottom - level * _HEIGHT, "predicted" if level == max(scale.marks) else "rule"
            marks.append(f'<path class="{kind}" d="M{_LEFT} {y}H{_WIDTH}"/>')
            marks.append(f'<text class="end" x="{_LEFT - 8}" y="{y + 4}">{word}</text>')
        inside = "".join([*parts, *marks, *self._labels(bottom)])
        box = f"0 0 {_WIDTH} {bottom + 22}"
        return f'<svg viewBox="{box}" role="group" aria-label="{label}">{inside}</svg>'

    def _labels(self, bottom: int) -> list[str]:
        """Where each layer starts, as far as there is room."""
        labels, free, last = [], 0.0, None
        for n, record in enumerate(self.records):
            words = self.name(record.site).split(".")
            end = next((i for i, word in enumerate(words) if word.isdigit()), len(words) - 1)
            layer = "back: " * record.site.is_backward + ".".join(words[max(end - 2, 0) : end + 1])
            x = _LEFT + (_WIDTH - _LEFT) * n / len(self.records)
            if layer != last and free <= x < _WIDTH - 7 * len(layer) and words[0]:
                labels.append(
                    f'<path class="rule" d="M{x:.1f} {bottom}v20"/>'
                    f'<text class="start" x="{x + 3:.1f}" y="{bottom + 16}">{_text(layer)}</text>'
                )
                free = x + max(_WIDTH / _MOST_LABELS, 8 * len(layer))
            last = layer
        return labels

    def rows(self) -> list[str]:
        """One for each site, with its worst call."""
        by_site: dict[Site, list[Record]] = {}
        for record in self.records:
            by_site.setdefault(record.site._replace(turn=0), []).append(record)
        rows = []
        for n, (site, records) in enumerate(by_site.items()):
            is_culprit = any(record is self.culprit for record in records)
            if n >= _MOST_ROWS and not is_culprit:
                continue
            op = "▶ " * is_culprit + site.op + " (backward)" * site.is_backward
            place = f"{os.path.basename(site.file)}:{site.line}" if site.file else ""
            rows.append(
                ('<tr id="culprit">' if is_culprit else "<tr>")
                + f'<th scope="row">{_text(self.name(site))}</th><td>{_text(op)}</td>'
                f'<td class="quiet">{_text(place)}</td><td class="number">{len(records)}</td>'
                f"{_SHARE.cell(records)}{_VALUE.cell(records)}</tr>"
            )
        if len(by_site) > _MOST_ROWS:
            rows.append(f'<tr><td colspan="8">and {len(by_site) - len(rows)} more</td></tr>')
        return rows


def as_page(
    diagnosis: Diagnosis,
    records: Sequence[Record],
    names: Mapping[nn.Module, str],
    culprit: Record | None,
) -> str:
    """The verdict, and the model in order of execution."""
    calls = _Calls(records, names, culprit)
    details = (f"<dt>{_text(a)}</dt><dd>{_text(b)}</dd>" for a, b in diagnosis.details())
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    is_unsure = diagnosis.verdict == "clean" and not diagnosis.passed
    return Template(template).substitute(
        style=_native.page_style(),
        tone="inconclusive" if is_unsure else _TONES[diagnosis.verdict],
        glyph="✓" if diagnosis.passed else "✕",
        verdict=diagnosis.verdict.capitalize(),
        headline=_text(diagnosis.headline()),
        details="".join(details),
        remarks="".join(f"<p>{_text(line)}</p>" for line in diagnosis.remarks()),
        shares=calls.chart(_SHARE, "Each call's share of its error limit"),
        values=calls.chart(_VALUE, "Each call's largest value"),
        rows="\n".join(calls.rows()),
    )
