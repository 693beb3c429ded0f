"""Traffic, drops and retransmits in the job's network namespace."""

from __future__ import annotations

import re
from collections.abc import Hashable

from cloudpulse.model import signals
from cloudpulse.model.units import MB
from cloudpulse.probes.parse import ratio, total
from cloudpulse.probes.probe import Draft, Probe, Values

# Bridges, bonds, tunnels and VLANs carry bytes that a real interface counts as well.
RELAY = re.compile(r"veth|docker|br[-\d]|virbr|cni|cali|flannel|lxc|ifb|bond|team|tun|tap|wg|vxlan|.*\.\d+$")


class Network(Probe):
    columns = (signals.NET_IN, signals.NET_OUT, signals.NET_DROPS, signals.NET_RETRANSMITS)

    def read(self, draft: Draft) -> Values:
        folder = f"proc/{self.job.stepper}/net" if self.job else "proc/net"
        table = self.files.text(f"{folder}/dev")
        if not table:
            folder = "proc/net"
            table = self.files.read(f"{folder}/dev")
        interfaces = _interfaces(table)
        counts: dict[Hashable, float | None] = {}
        for name, line in interfaces.items():
            fields = line.split()
            counts[folder, name, "in"] = int(fields[0])
            counts[folder, name, "out"] = int(fields[8])
            counts[folder, name, "lost"] = int(fields[2]) + int(fields[3]) + int(fields[10]) + int(fields[11])
        counts[folder, "sent"], counts[folder, "again"] = _segments(self.files.text(f"{folder}/snmp"))
        growth = self.counters.advance(draft.clock, counts)
        # OutSegs leaves out the segments that were sent again.
        again, sent = growth.of((folder, "again")), growth.of((folder, "sent"))
        return {
            signals.NET_IN: total([growth.rate((folder, name, "in"), MB) for name in interfaces]),
            signals.NET_OUT: total([growth.rate((folder, name, "out"), MB) for name in interfaces]),
            signals.NET_DROPS: total([growth.rate((folder, name, "lost")) for name in interfaces]),
            signals.NET_RETRANSMITS: None if sent is None else ratio(again, total((sent, again)), 100),
        }


def _interfaces(table: str) -> dict[str, str]:
    rows = (line.rpartition(":") for line in table.splitlines())
    found = {name.strip(): line for name, colon, line in rows if colon and name.strip() != "lo"}
    return {name: line for name, line in found.items() if not RELAY.match(name)} or found


def _segments(snmp: str) -> tuple[int | None, int | None]:
    """TCP segments sent, and sent again. The file has a line of names and then one of numbers."""
    parts = snmp.split("Tcp:")
    if len(parts) < 3:
        return None, None
    names, numbers = parts[1].split(), parts[2].partition("\n")[0].split()
    return int(numbers[names.index("OutSegs")]), int(numbers[names.index("RetransSegs")])
