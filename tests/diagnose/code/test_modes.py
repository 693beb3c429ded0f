from dataclasses import replace

import pytest

from cloudpulse.diagnose.findings import standing_findings
from cloudpulse.diagnose.stretch import Summary
from cloudpulse.host.source import tags_in
from cloudpulse.model.budget import Place
from cloudpulse.model.records import JobFacts, Records
from tests.diagnose.changes import stretch
from tests.diagnose.code.stacks_of import PLAIN, findings_in, profile_of
from tests.diagnose.test_other_causes import CALM

HALF_IDLE_GPU = {**CALM, "gpu0_util_pct": 50, "gpu0_has_job": 1}


@pytest.mark.parametrize(
    ("variable", "value", "values", "is_found"),
    [
        ("CUDA_LAUNCH_BLOCKING", "1", HALF_IDLE_GPU, True),
        ("CUDA_LAUNCH_BLOCKING", "0", HALF_IDLE_GPU, False),
        ("CUDA_LAUNCH_BLOCKING", "1", {**HALF_IDLE_GPU, "gpu0_util_pct": 97}, False),
        ("CUDA_LAUNCH_BLOCKING", "1", CALM, False),
        ("PYTHONTRACEMALLOC", "25", CALM, True),
    ],
)
def test_a_variable_that_slows_this_job_is_a_finding_with_no_gain(variable, value, values, is_found):
    job = JobFacts(0, 1, "train.py", environment={variable: value})
    found = findings_in(PLAIN, values=values, records=[job])
    assert [(variable in each.fix.text, each.gain) for each in found] == [(True, None)] * is_found


@pytest.mark.parametrize(
    ("root", "name"), [("lib/cProfile.py:runctx", "cProfile"), ("coverage/execfile.py:run", "tracer")]
)
def test_so_is_a_tool_that_it_runs_under(root, name):
    (finding,) = findings_in({f"{root} > {stack}": share for stack, share in PLAIN.items()})
    assert name in finding.summary


@pytest.mark.parametrize(
    ("switch", "is_tracing", "mb_per_s", "is_found"),
    [
        ("tracemalloc", False, 0, True),
        ("tracemalloc?", True, 0, True),
        ("tracemalloc?", False, 50, False),
        ("profiler?", False, 50, True),
        ("profiler?", False, 0, False),
    ],
)
def test_and_a_line_that_turns_one_on_or_may_have(switch, is_tracing, mb_per_s, is_found):
    profile = replace(profile_of(50, PLAIN), traces_memory=is_tracing)
    frames = [
        replace(frame, switch=switch, switch_line=3) if frame.name == "main" else frame
        for frame in profile.frames
    ]
    records = [replace(profile, frames=tuple(frames))]
    during = stretch(CALM, 30, records)
    memory = Summary.of([500 + mb_per_s * second for second in range(30)])
    found = standing_findings(
        replace(during, signals={**during.signals, "job_rss_mb": memory}), 10, Records(records)
    )
    assert [each.where for each in found] == [Place("main", "train.py", 3)] * is_found


@pytest.mark.parametrize(
    ("source", "switch"),
    [
        ("tracemalloc.start(25)\nfor x in data:\n    step()", ("tracemalloc", 1)),
        ("sys.settrace(spy)\ndef main():\n    pass\nmain()", ("tracer", 1)),
        ("with profile(activities=[CPU]) as p:\n    for x in data:\n        step()", ("profiler", 1)),
        ("with torch.profiler.profile(schedule=few):\n    step()", None),
        ("with torch.profiler.profile():\n    warm_up()\nstep()", ("profiler?", 1)),
        ("t = Trainer(detect_anomaly=cfg.debug)\nt.fit(net)", ("anomaly?", 1)),
        ("t = Trainer(detect_anomaly=False)\nt.fit(net)", None),
        ("with profile('my timer'):\n    step()", None),
        ("if args.debug:\n    tracemalloc.start()\nstep()", ("tracemalloc?", 2)),
        ("if args.debug:\n    tracemalloc.start()\nelse:\n    step()", ("tracemalloc?", 2)),
        ("tracemalloc.start()\nif short:\n    tracemalloc.stop()\nstep()", ("tracemalloc?", 1)),
        ("def debug():\n    tracemalloc.start()\ndef main():\n    step()", ("tracemalloc?", 2)),
    ],
)
def test_only_a_switch_that_the_last_line_cannot_have_missed_is_sure(source, switch):
    line = source.count("\n") + 1
    tags = tags_in(source, [line])[line]
    assert (tags.switch, tags.switch_line) == (switch or (None, None))
