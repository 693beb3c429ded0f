"""The page leads with the answer. The budgets and findings are simulated."""

from dataclasses import replace

import numpy as np
import pytest

from cloudpulse.analysis.compare import compare_runs
from cloudpulse.analysis.one_run import analyze_run
from cloudpulse.analysis.page import page_of
from cloudpulse.model.budget import Budget, FunctionShare, Phase, Place, Slice
from cloudpulse.model.cause import Cause, CauseId, Confidence, Fix
from tests.analysis.test_series import run_of
from tests.report.html.hands import expect, point_to, values
from tests.report.pages import HOSTILE

STARVED = {Phase.DATA: 0.6, Phase.MODEL: 0.4}
SLOW = Budget(
    STARVED,
    step_seconds=0.1,
    samples=600,
    functions=(FunctionShare("augment", "data.py", 41, None, Phase.DATA, 0.55),),
    over_time=(Slice(0, 40, STARVED), Slice(80, 119, {Phase.MODEL: 1.0})),
)
FAST = Budget({Phase.MODEL: 1.0}, step_seconds=0.04, samples=600)
FINDING = Cause(
    CauseId.INPUT_STARVATION,
    Confidence.HIGH,
    "It loads its data in the training process",
    Fix("Use workers:", "loader = DataLoader(\n    num_workers=3)"),
    where=Place("augment", "data.py", 41),
    gain=2.3,
)


def steady(rate=10.0):
    return run_of(np.full(120, rate))


def held_back(**changes):
    return page_of(replace(analyze_run(steady()), **{"budget": SLOW, "findings": (FINDING,), **changes}))


def widths(page, place):
    return page.locator(f"{place} .track i").evaluate_all("(all) => all.map((it) => it.offsetWidth)")


def test_the_first_screen_has_the_verdict_a_warning_the_budget_and_the_finding(show):
    html = held_back(warnings=("Its dates can be read in two ways.",))
    page = show(html, viewport={"width": 1100, "height": 700}, permissions=["clipboard-read"])
    expect(page.locator("h1")).to_contain_text("up to 2.3× faster")
    for place, text in (
        (".warnings", "two ways"),
        (".costliest", "augment data.py:41 55%"),
        (".finding .gain", "Up to 2.3× faster"),
        (".finding .where", "data.py:41"),
    ):
        expect(page.locator(place)).to_contain_text(text)
        expect(page.locator(place)).to_be_in_viewport()
    data, model = widths(page, ".budget")
    assert data / model == pytest.approx(1.5, abs=0.02)
    page.locator(".finding").get_by_text("Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == FINDING.fix.command


def test_the_budget_over_time_is_empty_where_it_was_not_measured(show):
    page = show(held_back())
    for seconds, text in ((20, "data 60%model 40%"), (60, "not measured"), (100, "model 100%")):
        point_to(page, seconds)
        expect(values(page, "where the time goes")).to_have_text(text)
    painted = page.locator(".phases canvas").evaluate(
        """(canvas) => [0.2, 0.52, 0.9].map((share) =>
            canvas.getContext("2d").getImageData(share * canvas.width, 0, 8, canvas.height).data
                .filter((value, place) => place % 4 === 3 && value === 255).length > 4 * canvas.height)"""
    )
    assert painted == [True, False, True]


def test_an_incident_has_its_budgets_before_and_during_on_one_scale(show):
    report = analyze_run(run_of(np.repeat([25.0, 10.0], 120)))
    incident = replace(report.incidents[0], budget_before=FAST, budget_during=SLOW)
    page = show(page_of(replace(report, incidents=(incident,))))
    model_before, data, model_during = widths(page, ".two-budgets")
    assert (model_during, data) == pytest.approx((model_before, 1.5 * model_before), abs=3)


@pytest.mark.parametrize(("budget", "text"), [(FAST, "data 0%, 0 ms 60%, 60 ms"), (None, "A not measured")])
def test_a_comparison_sets_two_budgets_side_by_side(show, budget, text):
    both = compare_runs([steady(25.0), steady()])
    a, b = (
        replace(run, report=replace(run.report, budget=its))
        for run, its in ((both.a, budget), (both.b, SLOW))
    )
    page = show(page_of(replace(both, a=a, b=b)))
    expect(page.locator(".two-budgets")).to_contain_text(text, use_inner_text=True)
    expect(page.locator(".phases .name")).to_have_text("where the time goes in B")


def test_names_from_the_job_stay_text_and_fit_a_phone(show):
    name = HOSTILE + "x" * 200
    budget = replace(SLOW, functions=(replace(SLOW.functions[0], name=name, file=name),))
    finding = replace(FINDING, where=Place(name, name, 1), fix=Fix(name, name))
    page = show(held_back(budget=budget, findings=(finding,)), viewport={"width": 390, "height": 800})
    expect(page.locator(".costliest code")).to_have_text(name)
    assert (page.locator("img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 390)
