"""This instance and its balances, now.

boto3 runs in a child process that lasts a second or two. Its memory goes with it, it never holds the
sampling loop's GIL, and a call that hangs can be killed.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

from cloudpulse.aws import describe
from cloudpulse.aws.disks import nvme_volumes, xen_disks
from cloudpulse.aws.identity import find_identity, may_contact_metadata
from cloudpulse.aws.metrics import READ_METRICS, Point
from cloudpulse.model.records import Instance

if TYPE_CHECKING:
    from cloudpulse.host.root import HostRoot

WHAT_IT_ADDS = {
    READ_METRICS: "credit and EBS balances",
    describe.CREDIT_MODE: "the credit mode",
    describe.VOLUMES: "each volume's type and limits",
    describe.TYPES: "the instance's EBS limits",
    describe.INSTANCES: "the instance's type",
}
# The child finds modules where we do, and not in the current folder, which is the job's.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from cloudpulse.aws.status_child import main; main()"


@dataclass(frozen=True)
class InstanceStatus:
    instance: Instance
    # The recent readings of each balance, oldest first, under the name of its column.
    readings: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    # The IAM actions that were refused, or that there were no credentials for.
    denied: tuple[str, ...] = ()
    # What else went wrong, in a sentence or two.
    trouble: str | None = None

    @property
    def balances(self) -> dict[str, float]:
        """The latest reading of each."""
        return {column: points[-1].value for column, points in self.readings.items()}

    @property
    def advice(self) -> str | None:
        """One line on what is missing and how to get it."""
        return " ".join(filter(None, (self.trouble, permission_advice(self.denied)))) or None


class StatusRequest(NamedTuple):
    instance: Instance
    xen_disks: Sequence[str]
    use_metadata: bool


def permission_advice(denied: Sequence[str]) -> str | None:
    wanted = "; ".join(f"{action} for {adds}" for action, adds in WHAT_IT_ADDS.items() if action in denied)
    return f"To see more, allow in IAM: {wanted}." if wanted else None


def local_instance(root: HostRoot) -> Instance | None:
    """What is known with no IAM rights."""
    identity = find_identity(root)
    return identity and Instance(time.time(), *identity, volumes=nvme_volumes(root))


def fetch_status(root: HostRoot, timeout: float, known: Instance | None = None) -> InstanceStatus | None:
    """All that AWS answers within `timeout` seconds, or None off EC2. It does not raise.

    Facts in `known` stay where a call fails.
    """
    deadline = time.monotonic() + timeout
    instance = _with_present_devices(known, root) if known else local_instance(root)
    if instance is None:
        return None
    request = StatusRequest(instance, xen_disks(root), may_contact_metadata(root))
    status = InstanceStatus(instance, trouble="AWS did not answer in time.")
    try:
        with subprocess.Popen(
            [sys.executable, "-c", _CHILD, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        ) as child:
            assert child.stdin and child.stdout
            limit = threading.Timer(deadline - time.monotonic(), child.kill)
            limit.daemon = True
            limit.start()
            with suppress(BrokenPipeError):
                child.stdin.write(pickle.dumps(request))
            status = _last_whole(child.stdout.read(), status)
            limit.cancel()
    except OSError as error:
        return InstanceStatus(instance, trouble=f"Cannot start the process that asks AWS: {error.strerror}.")
    if child.returncode > 0:
        return replace(status, trouble="The process that asks AWS failed. Check that boto3 can be imported.")
    return status


def _last_whole(answers: bytes, status: InstanceStatus) -> InstanceStatus:
    """The child writes all that it knows after each call, and may be killed in the middle of that."""
    stream = BytesIO(answers)
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            status = pickle.load(stream)
    return status


def _with_present_devices(known: Instance, root: HostRoot) -> Instance:
    """Volumes come and go while a job runs."""
    described = {volume.id: volume for volume in known.volumes}
    present = [replace(described.get(found.id, found), device=found.device) for found in nvme_volumes(root)]
    return replace(known, volumes=tuple(sorted(present, key=lambda volume: volume.id)) or known.volumes)
