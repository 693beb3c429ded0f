"""The packages installed for a running Python process. Only files are read: nothing of the job's is run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from cloudpulse.host.command import PYTHON, command_line, environment, python_arguments
from cloudpulse.host.files import read_regular
from cloudpulse.host.memory_lock import locked_text
from cloudpulse.host.root import HostRoot

# Far more than any real environment has, so that a folder of another kind cannot swell the sidecar.
MAX_PACKAGES = 2000
MAX_PATH_ENTRIES = 64
# A folder on the path may also hold a data set, which must not be listed to its end.
MAX_FOLDER_ENTRIES = 10_000
# The start of a RECORD names the package, and the whole can be megabytes.
HEAD_BYTES = 32_768

_METADATA = re.compile(r"(\w[\w.]{0,99})(?:-(\d[\w.+!]{0,63}))?(?:-py.*)?\.(?:dist|egg)-info")
_MAPPED_SITE = re.compile(r" (/.*?/(?:site|dist)-packages)/")
_MAPPED_LIBRARY = re.compile(r" (/.*?)/lib(?:64)?/python(3\.\d+t?)/lib-dynload/")
_SERIES = re.compile(r"python(3\.\d+t?)")


@dataclass
class Installed:
    versions: dict[str, str] = field(default_factory=dict)
    # Only of the distributions that are not imported under their own name.
    import_names: dict[str, tuple[str, ...]] = field(default_factory=dict)


def installed_for(root: HostRoot, pid: int) -> Installed:
    """Empty for a process that is not Python, or whose files are closed to this user."""
    process = _Interpreter(root, pid)
    found = Installed()
    if process.series is None:
        return found
    found.versions["python"] = process.python_version()
    for folder in list(dict.fromkeys(process.search_path()))[:MAX_PATH_ENTRIES]:
        _add_folder(found, process.reach(folder))
    return found


class _Interpreter:
    """Paths are the process's own, which in a container are not ours."""

    def __init__(self, root: HostRoot, pid: int) -> None:
        self._proc = root.path(f"proc/{pid}")
        self._command = command_line(root, pid)
        self._variables = environment(root, pid)
        self._maps = locked_text(root, pid, "maps")
        self._exe, self._cwd = (
            root.link(f"proc/{pid}/{name}").removesuffix(" (deleted)") for name in ("exe", "cwd")
        )
        library = _MAPPED_LIBRARY.search(self._maps)
        series = _SERIES.search(os.path.basename(self._exe)) or re.search(r"/libpython(3\.\d+t?)", self._maps)
        self._base = library[1] if library else _prefix_of(self._exe)
        self.series = library[2] if library else series[1] if series else None
        self._venv, self._config = self._virtual_environment()

    def reach(self, path: str) -> str:
        return f"{self._proc}/root{path}"

    def python_version(self) -> str:
        """A virtual environment's own note of it goes stale when the interpreter is upgraded, so it is last."""
        header = _head(self.reach(f"{self._base}/include/python{self.series}/patchlevel.h"))
        noted = self._config.get("version") or self._config.get("version_info") or ""
        found = re.search(r'#define PY_VERSION\s+"(\d[\w.+]{0,19})"', header) or re.match(
            r"(\d+\.\d+\.\d+)", noted
        )
        return found[1] if found else str(self.series)

    def search_path(self) -> Iterator[str]:
        """As Python builds sys.path. Folders that the job added itself show once it has a library of theirs loaded."""
        flags, script, *_ = python_arguments(self._command)
        if not flags & set("IP"):
            yield os.path.dirname(self._absolute(script)) if script else self._cwd
        if not flags & set("IE"):
            yield from map(self._absolute, filter(None, self._variables.get("PYTHONPATH", "").split(":")))
        if self._venv:
            yield from self._sites(self._venv)
        if not self._venv or self._config.get("include-system-site-packages", "").lower() == "true":
            if not flags & set("Is") and not self._variables.get("PYTHONNOUSERSITE"):
                home = self._variables.get("HOME", "")
                yield from self._sites(self._variables.get("PYTHONUSERBASE") or f"{home}/.local")
            if self._base == "/usr":
                yield f"/usr/local/lib/python{self.series}/dist-packages"
                yield "/usr/lib/python3/dist-packages"
                yield from self._sites("/usr/local")
            yield from self._sites(self._base)
        yield from _MAPPED_SITE.findall(self._maps)

    def _sites(self, prefix: str) -> Iterator[str]:
        """Each with the folders that its .pth files add."""
        for lib in ("lib", "lib64"):
            site = f"{prefix}/{lib}/python{self.series}/site-packages"
            yield site
            for name in _names(self.reach(site)):
                if name.endswith(".pth"):
                    for line in map(str.strip, _head(self.reach(f"{site}/{name}")).splitlines()):
                        if line and not line.startswith(("#", "import ", "import\t")):
                            yield os.path.normpath(os.path.join(site, line))

    def _virtual_environment(self) -> tuple[str | None, Mapping[str, str]]:
        """The interpreter of one is a link, so only the name that it was started by tells."""
        for prefix in self._possible_prefixes():
            if text := _head(self.reach(f"{prefix}/pyvenv.cfg")):
                pairs = (line.partition("=") for line in text.splitlines())
                return prefix, {key.strip().lower(): value.strip() for key, _, value in pairs}
        return None, {}

    def _possible_prefixes(self) -> Iterator[str]:
        program = self._command[0] if self._command else ""
        if not PYTHON.match(os.path.basename(program)):
            # It has set its own title.
            yield from (site.rsplit("/", 3)[0] for site in dict.fromkeys(_MAPPED_SITE.findall(self._maps)))
            yield from filter(None, [self._variables.get("VIRTUAL_ENV")])
        elif "/" in program:
            yield _prefix_of(self._absolute(program))
        else:
            paths = (
                self._absolute(f"{folder}/{program}") for folder in self._variables.get("PATH", "").split(":")
            )
            if path := next((path for path in paths if os.path.lexists(self.reach(path))), None):
                yield _prefix_of(path)
        yield _prefix_of(self._exe)

    def _absolute(self, path: str) -> str:
        """The job may have changed its folder since it started; the shell's note of it is then the right one."""
        paths = [
            os.path.normpath(os.path.join(base, path))
            for base in (self._cwd, self._variables.get("PWD", "/"))
        ]
        return next((path for path in paths if os.path.lexists(self.reach(path))), paths[0])


def _add_folder(found: Installed, folder: str) -> None:
    """An earlier folder's package hides a later one's."""
    names = _names(folder)
    modules = {name.partition(".")[0] for name in names if not name.endswith("-info")}
    for entry in names:
        if not (match := _METADATA.fullmatch(entry)) or len(found.versions) >= MAX_PACKAGES:
            continue
        name = re.sub(r"[-_.]+", "-", match[1]).lower()
        if name in found.versions or not (version := match[2] or _version_inside(f"{folder}/{entry}")):
            continue
        found.versions[name] = version
        own = name.replace("-", "_")
        if own not in modules and (others := _import_names(f"{folder}/{entry}") - {own}):
            found.import_names[name] = tuple(sorted(others))


def importable_from(folder: str) -> frozenset[str]:
    """The names that the distributions in it provide, and not the other files that lie beside them."""
    listed = [entry for entry in _names(folder) if entry.endswith(".dist-info")]
    own = (entry.removesuffix(".dist-info").partition("-")[0].lower() for entry in listed)
    return frozenset(own).union(*(_import_names(f"{folder}/{entry}") for entry in listed))


def _version_inside(metadata: str) -> str | None:
    """An egg-info of a checkout has no version in its name."""
    found = re.search(r"^Version: (\d[\w.+!-]{0,63})", _head(f"{metadata}/PKG-INFO") or _head(metadata), re.M)
    return found[1] if found else None


def _import_names(metadata: str) -> set[str]:
    listed = _head(f"{metadata}/top_level.txt").split()
    names = listed or re.findall(r"^(\w+)(?:/[^,\n]*)?\.py,", _head(f"{metadata}/RECORD"), re.M)
    return {name for name in names if name.isidentifier()}


def _prefix_of(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def _names(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name for entry in islice(entries, MAX_FOLDER_ENTRIES))
    except (OSError, ValueError):
        return []


def _head(path: str) -> str:
    return read_regular(path, HEAD_BYTES).decode(errors="replace")
