"""A comparison of two runs, for a terminal and as JSON."""

from __future__ import annotations

from collections.abc import Sequence

from cloudpulse.model.cause import LARGER_STEPS, Evidence
from cloudpulse.model.comparison import Aspect, ComparedRun, Comparison, Difference
from cloudpulse.model.report import Incident
from cloudpulse.model.text import duration, printable
from cloudpulse.report import answer, budget, contrast, measures, wording
from cloudpulse.report.as_json import SCHEMA, Json, incident_json, rounded, standing_json
from cloudpulse.report.terminal import Screen

LABELS = {
    Aspect.OPTION: "Options",
    Aspect.PACKAGE: "Packages",
    Aspect.ENV: "Settings",
    Aspect.HOST: "Machine",
    Aspect.SIGNAL: "Signals",
    Aspect.FUNCTION: "Functions",
}


def comparison_lines(comparison: Comparison, screen: Screen) -> list[str]:
    return screen.fitting(lambda most: _lines(comparison, screen, most))


def _lines(comparison: Comparison, screen: Screen, most: int) -> list[str]:
    lines = screen.verdict(answer.verdict(comparison), "red" if comparison.is_slowdown else "green")
    runs = (("A", comparison.a), ("B", comparison.b))
    for label, run in runs:
        lines += screen.bar(f"Budget {label}", run.report.budget)
    for label, text in (*contrast.jobs(comparison), *contrast.gpus(comparison)):
        lines += screen.field(label, text)
    gap = comparison.gap
    if gap:
        lines += _explanation(gap, comparison.rate_ratio > 1, screen, most)
    for kind in dict.fromkeys(difference.kind for difference in comparison.differences):
        found = [difference for difference in comparison.differences if difference.kind is kind]
        lines += screen.field(LABELS[kind], _listed(found, most))
    if gap and gap.ruled_out and most > 1:
        lines += screen.field("Ruled out", f"{wording.cause_names(gap.ruled_out)}.")
    lines += screen.field("Noise", contrast.noise(comparison))
    lines += screen.field(
        "Runs", "; ".join(f"{label} is {run.name} ({duration(run.seconds)})" for label, run in runs)
    )
    lines += screen.remarks("Ending", answer.deaths(comparison), most + 1)
    lines += screen.remarks("Note", comparison.notes, most)
    return lines + screen.remarks("Warning", comparison.warnings, most)


def _explanation(gap: Incident, is_a_slower: bool, screen: Screen, most: int) -> list[str]:
    why, step = wording.rated_cause(gap.causes[0]), wording.step_time(gap)
    if is_a_slower:
        why, step = f"What holds A back: {why}", step and f"From B to A, {step}"
    is_the_verdict = gap.causes[0].subject == LARGER_STEPS
    lines = screen.field("Cause", None if is_the_verdict else why) + screen.field("Each step", step)
    lines += screen.field("Where", wording.untold_place(gap.causes[0])) + screen.fix(gap.causes[0].fix)
    lines += screen.field("Gain", budget.worth(gap.causes[0])) + screen.field("Cost", contrast.gap_cost(gap))
    likely = wording.also(gap)
    return lines + screen.field("Also", likely[0].summary if likely and most > 1 else None)


def _listed(differences: Sequence[Difference], most: int) -> str:
    rest = f"; and {len(differences) - most} more" if len(differences) > most else ""
    return "; ".join(map(difference_text, differences[:most])) + rest


def difference_text(difference: Difference) -> str:
    """Always from A to B."""
    name, a, b = difference.name, difference.a, difference.b
    if difference.kind is Aspect.SIGNAL and isinstance(a, float) and isinstance(b, float):
        return measures.evidence(Evidence(name, a, b))
    name, in_a, in_b = contrast.difference_row(difference)
    return f"{f'`{name}`' if difference.kind is Aspect.FUNCTION else name} {in_a} -> {in_b}"


def comparison_json(comparison: Comparison) -> Json:
    """In `causes`, `time_split` and `functions`, "before" is the faster run and "during" the slower."""
    gap = incident_json(comparison.gap) if comparison.gap else {}
    return {
        "schema": SCHEMA,
        "verdict": printable(answer.verdict(comparison)),
        "rate_ratio": rounded(comparison.rate_ratio),
        "noise": rounded(comparison.noise),
        "exceeds_noise": comparison.exceeds_noise,
        "slowdown": comparison.is_slowdown,
        "unit": comparison.unit,
        "a": _run_json(comparison.a),
        "b": _run_json(comparison.b),
        "causes": gap.get("causes", []),
        "differences": [_difference_json(difference) for difference in comparison.differences],
        **{key: gap.get(key) for key in ("lost_seconds", "lost_cost")},
        "time_split": gap.get("time_split", {}),
        **{key: gap.get(key, []) for key in ("functions", "ruled_out", "not_measured")},
        "notes": list(comparison.notes),
        "warnings": list(comparison.warnings),
    }


def _run_json(run: ComparedRun) -> Json:
    return {
        "name": run.name,
        "rate": rounded(run.rate),
        "seconds": rounded(run.seconds),
        **standing_json(run.report),
    }


def _difference_json(difference: Difference) -> Json:
    a, b = (rounded(value) if isinstance(value, float) else value for value in (difference.a, difference.b))
    where = {"file": difference.file, "package": difference.package} if difference.file else {}
    return {"kind": difference.kind.value, "name": difference.name, "a": a, "b": b, **where}
