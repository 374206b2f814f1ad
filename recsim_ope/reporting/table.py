"""A report as plain text. `report` is an `estimators.Report`."""

import textwrap
from collections.abc import Sequence
from typing import Any

from recsim_ope.reporting import wording


def render(report: Any) -> str:
    by_metric = [report.metric(name) for name in report.metrics]
    blocks = [_overview(report, by_metric)] if len(by_metric) > 1 else []
    for one in by_metric:
        is_named = len(report.facts.metrics) > 1 or one.metrics[0] in {
            *report.run.units,
            *report.run.lower_is_better,
        }
        blocks.append([f"{one.metrics[0]}: {wording.unit(one)}"] * is_named + _values(one))
    blocks[-1].append(f"(horizon {report.horizon.length:g}, gamma {report.horizon.gamma:g})")
    if report.segments:
        blocks += [_by_segment(by_metric, policy) for policy in wording.compared(report)]
    blocks.append(_notes(by_metric))
    return "\n\n".join("\n".join(map(_printable, lines)) for lines in blocks if lines)


def _printable(text: str) -> str:
    """Control characters in a name must not reach a terminal."""
    return text if text.isprintable() else repr(text)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[*map(_printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def _lift(report: Any, policy: str) -> str:
    return f"{wording.lift(report, report[policy])[0]} {report[policy].conclusion}"


def _overview(report: Any, by_metric: Sequence[Any]) -> list[str]:
    heading = f"lift over {report.run.baseline or 'logging'}", *report.metrics
    rows = [(name, *(_lift(one, name) for one in by_metric)) for name in wording.compared(report)]
    return _aligned([heading, *rows])


def _values(report: Any) -> list[str]:
    over = f"lift over {report.run.baseline or 'logging'}"
    rows = [("policy", "value", "95% interval", over, "in %", "verdict")]
    for name, result in report.items():
        value, interval = report.number(result.value), report.span(result.interval)
        share = "" if result.relative_lift is None else wording.percent(result.relative_lift)
        lift = (
            ("", "")
            if name == report.run.baseline
            else (report.span(result.lift_interval, "+"), share)
        )
        rows.append((name, value, interval, *lift, result.conclusion))
    logging = report.number(report.logging_value), report.span(report.logging_interval)
    return _aligned([*rows, ("(logging)", *logging, "", "", "")])


def _by_segment(by_metric: Sequence[Any], policy: str) -> list[str]:
    first = by_metric[0]
    heading = f"{policy}, by {first.run.by}", "episodes", *(one.metrics[0] for one in by_metric)
    rows = []
    for level in first.segments:
        lifts = (_lift(one.segment(level), policy) for one in by_metric)
        rows.append((level, f"{first.segment(level).episodes:,}", *lifts))
    return _aligned([heading, *rows])


def _notes(by_metric: Sequence[Any]) -> list[str]:
    subjects: dict[str, dict[str, list[str]]] = {}
    for one in by_metric:
        for name, result in one.items():
            for note in [*result.reasons, *[f"Read as {result.match}."] * bool(result.match)]:
                subjects.setdefault(note, {}).setdefault(name, []).append(one.metrics[0])
    lines = []
    for note, metrics_by_name in subjects.items():
        names = (
            _printable(name) + f" ({', '.join(metrics)})" * (len(metrics) < len(by_metric))
            for name, metrics in metrics_by_name.items()
        )
        lines += textwrap.wrap(f"{', '.join(names)}: {note}", 100, subsequent_indent="  ")
    return lines
