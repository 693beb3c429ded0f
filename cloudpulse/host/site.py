"""Finds where a process runs, with no API: from /proc, and the folders of the kubelet and of Docker.

From outside, its cgroup has the ids of its pod and container. From inside that is just `/`, but the
files that were mounted into it have them too.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from cloudpulse.host.command import environment
from cloudpulse.host.files import read_regular
from cloudpulse.host.root import HostRoot, unescaped
from cloudpulse.model.site import Site

POD_LOGS, LOG_LINKS = "var/log/pods", "var/log/containers"
# As `docker ps` shortens an id.
SHORT_ID = 12
# Docker's settings of a container hold its whole environment before its name.
MOST_BYTES = 1 << 20

_SLURM_CGROUP = re.compile(r"slurm.*/job_(\d{1,10})\b")
# Seen from another pod, the path begins with `/../..` and need not have `kubepods` in it.
_POD_CGROUP = re.compile(r"[/-]pod([0-9a-f]{8}[0-9a-f_-]{24,28})\b")
_CONTAINER_CGROUP = re.compile(r"([a-z]*)[/-]([0-9a-f]{64})(?:\.scope)?(?=/|$)", re.M)
_RUNTIMES = {"docker": "docker", "libpod": "podman", "containerd": "containerd", "crio": "cri-o"}
# A host's own list has the pods' volumes too, so the mount point counts.
_POD_MOUNT = re.compile(r"/([0-9a-f-]{32,36})/etc-hosts /etc/hosts ")
_CONTAINER_MOUNT = re.compile(r"/containers/([a-z0-9-]{1,63})/\w+ /dev/termination-log ")
_PODMAN_MOUNT = re.compile(r"-containers/([0-9a-f]{64})/userdata/hostname /etc/hostname ")
# Docker mounts these from the container's own folder, wherever its data root is.
_DOCKER_MOUNT = re.compile(
    r"^\d+ \d+ (?P<device>\S+) (?P<folder>\S*/containers/(?P<id>[0-9a-f]{64}))/(?:hostname|hosts) ", re.M
)
_DOCKER_NAME = re.compile(r'"Name": ?"/([\w.-]{1,128})"', re.A)
# What Kubernetes allows in a name. A job can put anything in its own files and variables.
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_SEARCH_DOMAIN = re.compile(r"^search ([a-z0-9-]{1,63})\.svc\.", re.M)


def site_of(root: HostRoot, pid: int) -> Site:
    cgroup, mounts = root.text(f"proc/{pid}/cgroup"), root.text(f"proc/{pid}/mountinfo")
    variables = environment(root, pid)
    prefix, container = container_in(cgroup)
    runtime, pod, namespace = _RUNTIMES.get(prefix), None, None
    name = container[:SHORT_ID]
    uid = _first(_POD_MOUNT, mounts) or _first(_POD_CGROUP, cgroup).replace("_", "-")
    # A sandbox such as gVisor shows neither.
    if uid or "KUBERNETES_SERVICE_HOST" in variables:
        namespace, pod = _pod_on_host(root, uid) or _pod_from_inside(root, pid, variables)
        pod = pod or uid[:8] or None
        name = _first(_CONTAINER_MOUNT, mounts) or _container_on_host(root, container) or name
    elif podman := _first(_PODMAN_MOUNT, mounts):
        runtime, name = "podman", podman[:SHORT_ID]
    elif docker := _DOCKER_MOUNT.search(mounts):
        folder = docker_folder(root, pid)
        settings = _text(f"{folder}/config.v2.json") if folder else ""
        runtime, name = "docker", _first(_DOCKER_NAME, settings) or docker["id"][:SHORT_ID]
    slurm_job = _first(_SLURM_CGROUP, cgroup) or None
    site = Site(slurm_job, pod=pod, namespace=namespace, container=name or None, runtime=runtime)
    return site.with_slurm(variables)


def tenant_of(root: HostRoot, pid: int) -> str:
    """The id of its Slurm job or its pod, as far as its cgroup shows. Else empty."""
    cgroup = root.text(f"proc/{pid}/cgroup")
    return _first(_SLURM_CGROUP, cgroup) or _first(_POD_CGROUP, cgroup)


def container_in(cgroup: str) -> tuple[str, str]:
    """The runtime's word and the id, or neither. The last is the innermost, where the node is itself one."""
    return [("", ""), *_CONTAINER_CGROUP.findall(cgroup)][-1]


def log_link(root: HostRoot, container: str) -> str:
    """The kubelet's link to its log: POD_NAMESPACE_CONTAINER-ID.log. After a restart it has a new id."""
    names = root.names(LOG_LINKS) if container else []
    return next((f"{LOG_LINKS}/{name}" for name in names if name.endswith(f"-{container}.log")), "")


def docker_folder(root: HostRoot, pid: int) -> str | None:
    """Where Docker keeps the log and the settings of the process's container. It is named for the id."""
    own = _DOCKER_MOUNT.search(root.text(f"proc/{pid}/mountinfo"))
    if own is None:
        return None
    # The folder is given from the top of its file system, which the host may have mounted anywhere.
    for line in root.text("proc/1/mountinfo").splitlines():
        _, _, device, top, mount_point = line.split()[:5]
        if device == own["device"] and own["folder"].startswith(top.rstrip("/") + "/"):
            folder = mount_point.rstrip("/") + own["folder"].removeprefix(top.rstrip("/"))
            return root.path(unescaped(folder))
    return None


def _pod_on_host(root: HostRoot, uid: str) -> tuple[str, str] | None:
    folders = (name.split("_") for name in root.names(POD_LOGS))
    return next(((parts[0], parts[1]) for parts in folders if parts[2:] == [uid]), None)


def _container_on_host(root: HostRoot, container: str) -> str | None:
    return log_link(root, container).rpartition("_")[2].rpartition("-")[0] or None


def _pod_from_inside(root: HostRoot, pid: int, variables: Mapping[str, str]) -> tuple[str | None, str | None]:
    def its(path: str) -> str:
        return _text(root.path(f"proc/{pid}/root/{path}"))

    def first_name(*texts: str | None) -> str | None:
        return next((text for text in texts if text and _NAME.fullmatch(text)), None)

    # On the host's network, a pod has the node's name.
    host_name = None if "(host network)" in its("etc/hosts") else variables.get("HOSTNAME")
    namespace = first_name(variables.get("POD_NAMESPACE"), _first(_SEARCH_DOMAIN, its("etc/resolv.conf")))
    return namespace, first_name(variables.get("POD_NAME"), host_name)


def _first(pattern: re.Pattern[str], text: str) -> str:
    return found[1] if (found := pattern.search(text)) else ""


def _text(path: str) -> str:
    """Of a file that is not the kernel's, and so may be a pipe, or endless."""
    return read_regular(path, MOST_BYTES).decode(errors="replace")
