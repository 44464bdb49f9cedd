"""Writes the roots of a `SharePlan` to a slot: as copies in the checkout or hard links in the lower layer."""

import os
from dataclasses import dataclass, field
from typing import Literal

from sealrun.adapters.checkouts.writer import CheckoutWriter
from sealrun.adapters.filesystem.file_copy import exceeds_size
from sealrun.adapters.filesystem.paths import get_parent, iter_parents
from sealrun.adapters.filesystem.removal import remove_path
from sealrun.adapters.sharing.mirror import Method, Mirror, MirrorPolicy, MirrorState
from sealrun.adapters.sharing.plan import OUTPUT_KINDS, SharedRoot, SharePlan
from sealrun.adapters.sharing.relocation import Relocator
from sealrun.adapters.sharing.slot_state import SharingState
from sealrun.adapters.sharing.workspace_output import is_env_file

Placement = Literal["copy", "lower", "symlink"]

# Limits are (entries, bytes). A directory in the lower layer cannot be renamed, so a small one is copied.
DEPENDENCY_COPY_LIMITS = (300, 32 << 20)
# A rebuild in the workspace is visible through hard links, so build output has a higher copy limit.
BUILD_OUTPUT_COPY_LIMITS = (20_000, 512 << 20)
# Without overlays, larger build output is omitted, and a larger `share` path is a read-only symlink.
NO_OVERLAY_COPY_LIMITS = (500_000, 4 << 30)


@dataclass
class RootPlacer:
    checkout_root: bytes
    lower_layer: bytes
    state: SharingState
    has_overlays: bool
    relocator: Relocator | None
    workspace_root: bytes | None
    placements: dict[bytes, Placement] = field(default_factory=dict)
    is_source_modified: bool = False

    def select_placements(self, plan: SharePlan, *, must_copy: bool, is_installing: bool) -> None:
        """Select each root's placement, and remove oversized roots from `plan`. Only a copy can be cached."""
        for path, root in list(plan.roots.items()):
            is_output = root.kind in OUTPUT_KINDS
            placement: Placement = "copy"
            if self.has_overlays and not must_copy:
                limits = BUILD_OUTPUT_COPY_LIMITS if is_output else DEPENDENCY_COPY_LIMITS
                if not (root.is_cached and (is_output or is_installing)) and self._is_large(root, limits):
                    placement = "lower"
            elif (
                not root.is_cached
                and root.kind != "dependency"
                and self._is_large(root, NO_OVERLAY_COPY_LIMITS)
            ):
                if is_output or self.has_overlays:
                    plan.omitted_paths.append(path)
                    del plan.roots[path]
                    continue
                placement = "symlink"
            self.placements[path] = placement

    def _is_large(self, root: SharedRoot, limits: tuple[int, int]) -> bool:
        if root.source not in self.state.is_large:
            self.state.is_large[root.source] = exceeds_size(root.source, *limits)
        return self.state.is_large[root.source]

    def get_destination(self, path: bytes) -> bytes:
        return (self.lower_layer if self.placements[path] == "lower" else self.checkout_root) + b"/" + path

    def list_paths(self, *placements: Placement) -> list[bytes]:
        return [path for path, placement in self.placements.items() if placement in placements]

    def remove_unplanned(self, writer: CheckoutWriter, retained_paths: set[bytes]) -> None:
        """Call this after the checkout's drift is discarded, and before the tree's files are written."""
        destinations = {
            *map(self.get_destination, self.placements),
            *(self.checkout_root + b"/" + p for p in retained_paths),
        }
        for destination in self.state.mirrors.keys() - destinations:
            if destination.startswith(self.lower_layer + b"/"):
                remove_path(destination)
                _remove_empty_parents(self.lower_layer, destination[len(self.lower_layer) + 1 :])
            elif destination.startswith(self.checkout_root + b"/"):
                path = destination[len(self.checkout_root) + 1 :]
                if (
                    get_parent(path) in writer.manifest.directories
                    and path not in writer.manifest.directories
                ):
                    if path not in writer.manifest.files:
                        remove_path(destination)
                    writer.remove_paths(writer.manifest.directories.keys() & {get_parent(path)} - {b"."})
                    writer.modified_directories.add(get_parent(path))
            else:
                continue
            del self.state.mirrors[destination]
            self.state.is_modified = self.is_source_modified = True

    def sync_roots(self, plan: SharePlan, writer: CheckoutWriter) -> None:
        for path, root in plan.roots.items():
            destination = self.get_destination(path)
            state = self.state.mirrors.setdefault(destination, MirrorState())
            is_in_lower = self.placements[path] == "lower"
            if is_in_lower and not state.sources:
                os.makedirs(os.path.dirname(destination), exist_ok=True)
            if get_parent(path) not in writer.manifest.directories:
                writer.create_parents(path)
            mirror = Mirror([root.source], destination, state, self._build_policy(path, root))
            if mirror.sync():
                self.state.is_modified = True
                self.is_source_modified |= mirror.is_source_modified
                writer.modified_directories.add(get_parent(path))

    def list_unrelocated_output(self) -> list[bytes]:
        """List the roots that contain the workspace's path in a file that cannot be rewritten."""
        return [
            path
            for path in self.placements
            if self.state.mirrors[self.get_destination(path)].has_searched_path
        ]

    def _build_policy(self, path: bytes, root: SharedRoot) -> MirrorPolicy:
        placement = self.placements[path]
        methods: dict[Placement, Method] = {"copy": "copy", "lower": "hard_link", "symlink": "symlink"}
        is_user_output = root.kind == "build" and not root.is_cached

        def select_method(source: bytes, relative_path: bytes) -> Method:
            return "skip" if is_user_output and is_env_file(relative_path) else methods[placement]

        relocator = None if root.is_cached else self.relocator
        searched_path = self.workspace_root if relocator and is_user_output else None
        return MirrorPolicy(select_method, relocator, searched_path, placement != "lower")


def _remove_empty_parents(base: bytes, path: bytes) -> None:
    for directory in iter_parents(path):
        if not os.path.isdir(full_path := base + b"/" + directory) or os.listdir(full_path):
            return
        os.rmdir(full_path)
