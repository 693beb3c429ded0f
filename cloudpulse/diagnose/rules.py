"""Every cause's rule, in the order of the causes."""

from __future__ import annotations

import importlib
import os

from cloudpulse.diagnose import code, cpu, ec2, gpu, io
from cloudpulse.diagnose.rule import DECLARED, Rule
from cloudpulse.model.cause import CauseId

for _family in (code, cpu, ec2, gpu, io):
    for _file in sorted(os.listdir(_family.__path__[0])):
        if _file.endswith(".py") and _file[0].isalpha():
            importlib.import_module(f"{_family.__name__}.{_file.removesuffix('.py')}")

RULES: dict[CauseId, Rule] = {cause: DECLARED[cause] for cause in CauseId if cause is not CauseId.UNKNOWN}
