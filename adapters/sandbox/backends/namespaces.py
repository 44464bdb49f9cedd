"""The `namespaces` backend: a read-only view of the machine, with the checkout at the workspace's own path.

A mount over a file disappears when another process replaces that file. So a directory that contains a denied
file is rebuilt in a tmpfs from its other entries.
"""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from sealrun.adapters.filesystem.paths import is_within_directory, resolve_paths
from sealrun.adapters.filesystem.removal import remove_path
from sealrun.adapters.processes.sandbox_plan import LauncherRules, SandboxPlan
from sealrun.adapters.processes.spec import Overlay, ProcessSpec
from sealrun.adapters.processes.supervisor.wire import Mount, SandboxRules
from sealrun.adapters.sandbox import protected_paths
from sealrun.adapters.sandbox.access_rules import SERVICE_SOCKETS
from sealrun.adapters.sandbox.backend import PlanRequest

TEMPORARY_DIRECTORY = "/run/sealrun/tmp"
"""The scratch directory at a short path: tools create Unix sockets there, with a 107-byte path limit."""
PRIVATE_DIRECTORIES = ("/tmp", "/var/tmp", "/run")
_SYSTEM_PATHS = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver", *SERVICE_SOCKETS)
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_TMPFS_KINDS = ("tmpfs", "empty", "directory")


class NamespacesBackend:
    def build_plan(self, request: PlanRequest) -> SandboxPlan:
        rules = SandboxRules(request.landlock_abi, (), (), (), SERVICE_SOCKETS, uses_namespaces=True)
        return SandboxPlan(
            request.variables,
            LauncherRules((), rules, request.sandbox_spec.denied_ports),
            _MountTable(request).build(),
            temporary_directory=Path(TEMPORARY_DIRECTORY),
        )

    def prepare_spawn(self, process_spec: ProcessSpec, plan: SandboxPlan) -> None:
        """Clear each overlay's work directory: the kernel rejects one that has a volatile mount's marker."""
        for mount in plan.mounts:
            if mount.kind in ("overlay", "cache"):
                remove_path(os.fsencode(mount.sources[1]) + b"/work")


def _find_installation_directory(path: str) -> str:
    """Return the directory to expose for the program or PATH entry at `path` to work."""
    prefix, separator, _ = path.partition("/node_modules/")
    if separator:
        return prefix + "/node_modules"
    directory = path if os.path.isdir(path) else os.path.dirname(path)
    directory = os.path.dirname(directory) if os.path.basename(directory) == "bin" else directory
    return path if directory in (*PRIVATE_DIRECTORIES, "/") else directory


class _MountTable:
    def __init__(self, request: PlanRequest) -> None:
        self._request, self._rules, self._observer = request, request.access_rules, request.observer
        self._mounts: dict[str, Mount] = {}
        self._size_option = f"size={request.process_spec.limits.max_memory}"
        self._state_directory = os.path.realpath(request.sandbox_spec.state_directory)
        self._checkout = os.path.realpath(request.process_spec.checkout.mount_point)

    def build(self) -> tuple[Mount, ...]:
        """Return the mounts, sorted so that each follows the mounts of its ancestors."""
        process_spec, sandbox_spec = self._request.process_spec, self._request.sandbox_spec
        self._add_private_directories()
        self._add_home_directories()
        referenced_paths = (
            *_iter_referenced_paths(self._request.variables),
            *(_find_installation_directory(os.fspath(path)) for path in sandbox_spec.programs),
        )
        for path in sorted((*self._rules.readable, *_SYSTEM_PATHS, *referenced_paths)):
            self._expose_path(path)
        for path in sorted(self._rules.denied):
            self._deny_path(path)
        for cache in sandbox_spec.caches:
            self._add_overlay("cache", cache)
        self._add_overlay("overlay", process_spec.checkout)
        # The mount that hides a denied directory also hides the readable paths within it.
        for path in (*self._rules.readable, *map(os.fspath, sandbox_spec.internal_readable)):
            self._expose_path(path, override_denied=True)
        scratch = os.path.realpath(process_spec.scratch)
        for path in (*self._rules.writable, scratch):
            self._remove_mounts_within(path)
            self._add_mount("write", path, path)
        self._add_mount("write", TEMPORARY_DIRECTORY, scratch)
        return tuple(self._mounts[target] for target in sorted(self._mounts))

    def _add_mount(self, kind: str, target: str, *sources: str) -> None:
        self._mounts[target] = Mount(kind, target, sources)

    def _remove_mounts_within(self, directory: str) -> None:
        self._mounts = {
            path: mount for path, mount in self._mounts.items() if not is_within_directory(path, directory)
        }

    def _is_visible(self, path: str) -> bool:
        """Return whether the host's `path` is visible under the mounts added so far."""
        while path not in self._mounts and path != "/":
            path = os.path.dirname(path)
        return path not in self._mounts or self._mounts[path].kind not in _TMPFS_KINDS

    def _add_private_directories(self) -> None:
        for directory in filter(os.path.isdir, resolve_paths(PRIVATE_DIRECTORIES)):
            self._add_mount("tmpfs", directory, "mode=1777", self._size_option)
        self._add_mount("proc", "/proc")
        self._add_mount("empty", "/dev", "mode=755")
        self._add_mount("devpts", "/dev/pts")
        self._add_mount("tmpfs", "/dev/shm", "mode=1777", self._size_option)
        for device in self._rules.devices:
            self._add_mount("read", device, device)  # A read-only mount still permits writing to a device.
        for name, content in _DEVICE_LINKS.items():
            self._add_mount("symlink", f"/dev/{name}", content)

    def _add_home_directories(self) -> None:
        environment = self._request.process_spec.caller_environment
        for home in sorted(set(resolve_paths(protected_paths.list_home_directories(environment)))):
            is_caller_home = home in resolve_paths([environment.get("HOME")])
            is_usable = os.path.isdir(home) and home not in (*PRIVATE_DIRECTORIES, "/")
            if is_usable and (is_caller_home or self._is_visible(home)):
                self._add_mount("tmpfs", home, "mode=700", self._size_option)
                self._rebuild_directory(home)

    def _rebuild_directory(self, directory: str) -> None:
        """Fill the tmpfs at `directory` with the entries that are not denied."""
        caches = resolve_paths(cache.mount_point for cache in self._request.sandbox_spec.caches)
        prefix_length = len(directory) + 1
        nested = (
            path[prefix_length:]
            for path in (*self._rules.denied, *caches)
            if is_within_directory(path, directory)
        )
        ancestor_names = {path.partition("/")[0] for path in nested if "/" in path}
        for entry in self._observer.list_entries(directory):
            if entry.path in self._rules.denied or entry.path in caches:
                continue
            if entry.is_symlink():
                with suppress(OSError):
                    self._add_mount("symlink", entry.path, os.readlink(entry.path))
            elif (
                entry.name in ancestor_names and entry.is_dir() and not self._denies_only_checkout(entry.path)
            ):
                self._add_mount("directory", entry.path)
                self._rebuild_directory(entry.path)
            else:
                self._add_mount("read", entry.path, entry.path)

    def _denies_only_checkout(self, directory: str) -> bool:
        """Return whether the only denied path in `directory` is the checkout's mount point."""
        denied_paths = {path for path in self._rules.denied if is_within_directory(path, directory)}
        return denied_paths == {self._checkout}

    def _expose_path(self, path: str, *, override_denied: bool = False) -> None:
        source = os.path.realpath(path)
        is_denied = any(is_within_directory(source, denied_path) for denied_path in self._rules.denied)
        if is_denied and not override_denied:
            return
        for target in {source, os.path.normpath(path)}:
            is_needed = not self._is_visible(target)
            # The checkout has its own copy of every path, except Sealrun's state.
            if is_within_directory(target, self._checkout):
                is_state_in_checkout = is_within_directory(self._state_directory, self._checkout)
                is_needed = is_state_in_checkout and is_within_directory(target, self._state_directory)
            if is_needed and target not in self._mounts and self._observer.observe(source):
                self._add_mount("read", target, source)

    def _deny_path(self, path: str) -> None:
        if not self._is_visible(path) or not self._observer.observe(path):
            return
        parent = os.path.dirname(path)
        if os.path.isdir(path):
            self._add_mount("empty", path, "mode=755")
        elif parent in ("/", "/etc"):  # Too many entries to rebuild for each attempt.
            self._add_mount("unreadable", path)
        else:
            self._add_mount("empty", parent, "mode=755")
            self._rebuild_directory(parent)

    def _add_overlay(self, kind: str, overlay: Overlay) -> None:
        mount_point, upper = resolve_paths([overlay.mount_point, overlay.upper])
        if kind == "cache" and self._is_visible(mount_point) and not self._observer.observe(mount_point):
            return  # Its mount point cannot be created on a read-only mount.
        self._remove_mounts_within(mount_point)
        if overlay.lowers:
            masks = self._create_mask_layer(mount_point, upper) if kind == "cache" else []
            work_directory, *lowers = resolve_paths([overlay.work_directory, *overlay.lowers])
            self._add_mount(kind, mount_point, upper, work_directory, *masks, *lowers)
        else:
            self._add_mount("write", mount_point, upper)

    def _create_mask_layer(self, mount_point: str, upper: str) -> list[str]:
        """Return a lower layer with a whiteout for each denied path in `mount_point`, if there is any."""
        denied = sorted(path for path in self._rules.denied if is_within_directory(path, mount_point))
        paths = [path for path in denied if self._observer.observe(os.path.dirname(path))]
        if not paths:
            return []
        layer = f"{upper}-mask"
        remove_path(os.fsencode(layer))
        for path in paths:
            whiteout = layer + path.removeprefix(mount_point)
            with suppress(FileExistsError, NotADirectoryError):  # An ancestor's whiteout already hides it.
                os.makedirs(os.path.dirname(whiteout), exist_ok=True)
                os.mknod(whiteout, stat.S_IFCHR, 0)
        self._observer.observe(layer)
        return [layer]


def _iter_referenced_paths(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the paths in `variables` that are in a private directory, such as toolchains and certificates."""
    for name, value in variables.items():
        for path in value.split(os.pathsep) if name != "HOME" else ():
            if any(path.startswith(f"{directory}/") for directory in PRIVATE_DIRECTORIES):
                with suppress(OSError):
                    if not stat.S_ISSOCK(os.stat(path).st_mode):
                        yield _find_installation_directory(path) if name == "PATH" else path
