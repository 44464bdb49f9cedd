"""Copy-on-write tool caches for an attempt: the user's layer, above a per-repository layer."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate
from pathlib import Path

from sealrun.adapters.checkouts.slots import Slot
from sealrun.adapters.filesystem.file_copy import exceeds_size
from sealrun.adapters.filesystem.paths import is_within_directory
from sealrun.adapters.filesystem.removal import clear_directory, ensure_directory, remove_path
from sealrun.adapters.processes.spec import Overlay
from sealrun.adapters.sandbox.backends.namespaces import PRIVATE_DIRECTORIES
from sealrun.adapters.sharing.cache_layers import add_new_entries
from sealrun.adapters.sharing.classification import compile_globs
from sealrun.adapters.sharing.mirror import Method, Mirror, MirrorPolicy, MirrorState
from sealrun.adapters.sharing.options import ShareOptions
from sealrun.adapters.sharing.relocation import Relocator
from sealrun.adapters.sharing.tree_summary import has_manifest
from sealrun.adapters.toolchains.locations import locate_cache
from sealrun.adapters.toolchains.model import ToolCache
from sealrun.adapters.toolchains.table import ACTIVE_ENVIRONMENT, CONDA_ENVIRONMENT, TOOLCHAINS, USER_CACHE

_PYTHON_ENVIRONMENTS = (ACTIVE_ENVIRONMENT, CONDA_ENVIRONMENT)


@dataclass(frozen=True)
class _Cache:
    definition: ToolCache
    location: str | None
    """The path of the caller's cache, with symlinks resolved."""
    is_user_layer_usable: bool
    is_needed: bool
    """Whether the project has a manifest of the cache's toolchain."""


@dataclass
class ToolCaches:
    """`prepare` discards the previous attempt's writes to the caches. `save_new_entries` retains them."""

    slot: Slot
    options: ShareOptions
    environment: Mapping[str, str]
    manifests: frozenset[bytes]
    workspace_root: Path | None
    overlays: list[Overlay] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    relocations: dict[str, str] = field(default_factory=dict)
    """The user's directories and their copies."""
    readable_paths: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.directory, self.state = self.slot.tool_caches, self.slot.sharing_state
        self._caches = list(self._select_caches())
        self.python_environments = [
            cache.location
            for cache in self._caches
            if cache.definition in _PYTHON_ENVIRONMENTS and cache.location and cache.is_user_layer_usable
        ]
        """The active environments outside the workspace. The attempt gets a writable copy of each."""
        if self.options.backend != "namespaces":
            self.relocations = {
                cache.location: str(self.directory / cache.definition.name)
                for cache in self._caches
                if cache.location and cache.definition.copied_entries
            }

    def prepare(self, relocator: Relocator | None) -> None:
        ensure_directory(self.directory)
        if self.options.backend == "namespaces":
            self._prepare_overlays()
        else:
            self._prepare_copies(relocator)

    def save_new_entries(self) -> None:
        """Add the entries that the attempt wrote, and the user's cache lacks, to the repository's layer."""
        for cache in self._caches:
            if cache.definition not in _PYTHON_ENVIRONMENTS:
                upper = bytes(self.directory / cache.definition.name)
                state = self.state.mirrors.get(upper)
                if not state or state.is_destination_modified():
                    user_layer = self._get_user_layer(cache)
                    add_new_entries(
                        upper,
                        bytes(self._get_repository_layer(cache)),
                        os.fsencode(user_layer) if user_layer else None,
                    )

    def _select_caches(self) -> Iterator[_Cache]:
        home = os.path.realpath(self.environment.get("HOME") or "/")
        for toolchain in TOOLCHAINS:
            is_needed = has_manifest(toolchain, self.manifests)
            for definition in (each for each in toolchain.caches if is_needed or each.is_general):
                if definition is CONDA_ENVIRONMENT and self.options.backend != "namespaces":
                    continue  # Too large to copy, and its binaries embed its path.
                path = locate_cache(definition, self.environment)
                location = os.path.realpath(path) if path else None
                if (
                    location
                    and self.workspace_root
                    and is_within_directory(location, str(self.workspace_root))
                ):
                    continue  # It is part of the checkout.
                if location and (is_within_directory(home, location) or location in PRIVATE_DIRECTORIES):
                    location = None
                if location or definition.default or definition.locate:
                    is_usable = location is not None and _is_shareable_directory(
                        location, self.options.protected_paths
                    )
                    yield _Cache(definition, location, is_usable, is_needed)

    def _get_repository_layer(self, cache: _Cache) -> Path:
        is_slot_specific = cache.definition.has_absolute_paths and self.options.backend != "namespaces"
        cache_directory = self.slot.private_cache if is_slot_specific else self.slot.repository_cache
        return cache_directory / "tools" / cache.definition.name

    def _get_user_layer(self, cache: _Cache) -> str | None:
        if not cache.is_user_layer_usable or not cache.location or self.options.backend == "namespaces":
            return cache.location if cache.is_user_layer_usable else None
        definition, location = cache.definition, os.fsencode(cache.location)
        condition = definition.copy_condition
        if not definition.copied_entries or (condition and condition.encode() not in self.manifests):
            return None
        if location not in self.state.is_large:
            select_method = _EntrySelector(definition, location, self.options).select_method

            def is_leaf(path: bytes) -> bool:
                return select_method(location, path[len(location) :]) in ("skip", "symlink")

            self.state.is_large[location] = exceeds_size(
                location, definition.max_entries, float("inf"), is_leaf
            )
        return None if self.state.is_large[location] else cache.location

    def _set_variable(self, definition: ToolCache, path: str) -> None:
        previous = self.environment.get(definition.variable, "")
        value = definition.value_template.format(previous=previous, path=path)
        self.variables[definition.variable] = value.strip()

    def _prepare_overlays(self) -> None:
        locations = [cache.location for cache in self._caches if cache.location]
        mounted = []
        for cache in self._caches:
            definition, location = cache.definition, cache.location
            if not location:
                continue
            if not definition.locate:  # An engine may override HOME.
                self._set_variable(definition, self.environment.get(definition.variable) or location)
            is_nested = any(other != location and is_within_directory(location, other) for other in locations)
            is_used = cache.is_user_layer_usable or cache.is_needed or definition is USER_CACHE
            if (
                is_nested
                or not is_used
                or location in (str(overlay.mount_point) for overlay in self.overlays)
            ):
                continue
            upper = self.directory / definition.name
            work_directory = self.directory / f"{definition.name}-work"
            clear_directory(upper)
            work_directory.mkdir(exist_ok=True)
            layers = (self._get_user_layer(cache), self._get_repository_layer(cache))
            lowers = tuple(Path(layer) for layer in layers if layer and os.path.isdir(layer))
            self.overlays.append(Overlay(Path(location), upper, lowers, work_directory))
            mounted.append(cache)
        self._caches = mounted

    def _prepare_copies(self, relocator: Relocator | None) -> None:
        for name in set(os.listdir(self.directory)) - {cache.definition.name for cache in self._caches}:
            remove_path(bytes(self.directory / name))
        for cache in self._caches:
            definition, user_layer = cache.definition, self._get_user_layer(cache)
            destination = self.directory / definition.name
            selector = _EntrySelector(definition, os.fsencode(user_layer or ""), self.options)
            policy = MirrorPolicy(
                selector.select_method, relocator if definition is ACTIVE_ENVIRONMENT else None
            )
            sources = [
                os.fsencode(layer) for layer in (user_layer, self._get_repository_layer(cache)) if layer
            ]
            state = self.state.mirrors.setdefault(bytes(destination), MirrorState())
            self.state.is_modified |= Mirror(sources, bytes(destination), state, policy).sync()
            self._set_variable(definition, str(destination))
            self.variables |= definition.link_variables
        for toolchain in TOOLCHAINS:
            self.variables |= toolchain.relocation_variables
        self.overlays.append(Overlay(self.directory, self.directory))
        self.readable_paths += [self.slot.repository_cache / "tools", self.slot.private_cache / "tools"]


def _is_shareable_directory(path: str, protected_paths: frozenset[str]) -> bool:
    return os.path.isdir(path) and protected_paths.isdisjoint(accumulate(path.split("/"), "{}/{}".format))


@dataclass(frozen=True)
class _EntrySelector:
    definition: ToolCache
    user_layer: bytes
    options: ShareOptions

    def select_method(self, source: bytes, path: bytes) -> Method:
        if not path:
            return "copy"
        if source == self.user_layer:
            names = os.fsdecode(path).split("/")[1:]
            is_selected = any(
                all(map(fnmatchcase, names, pattern.split("/"))) for pattern in self.definition.copied_entries
            )
            if not is_selected or os.fsdecode(source + path) in self.options.protected_paths:
                return "skip"
        if compile_globs(self.definition.immutable_entries)(path[1:]):
            return "symlink"
        return "symlink_file" if compile_globs(self.definition.immutable_files)(path[1:]) else "copy"
