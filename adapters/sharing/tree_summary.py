"""The files, directories and project manifests of a checkout's tree, for planning what to share."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sealrun.adapters.filesystem.paths import collect_parents, get_basename
from sealrun.adapters.sharing.classification import collect_column, compile_globs
from sealrun.adapters.toolchains.model import Toolchain
from sealrun.adapters.trees.objects import Files, TreeObjects
from sealrun.contracts.change import Tree


class TreeSummary(NamedTuple):
    files: Files
    directories: set[bytes]
    snapshot_directories: set[bytes]
    manifests: frozenset[bytes]
    """The names of the manifests anywhere in the tree."""


def summarize_tree(objects: TreeObjects, tree: Tree) -> TreeSummary:
    snapshot_directories, snapshot_manifests = _summarize_snapshot(objects, tree.snapshot)
    added_paths = [path for path, entry in objects.get_change(tree.change).items() if entry]
    return TreeSummary(
        objects.get_files(tree.snapshot, tree.change),
        snapshot_directories | collect_parents(added_paths),
        snapshot_directories,
        snapshot_manifests | _select_manifests(added_paths),
    )


@lru_cache(maxsize=8)
def _summarize_snapshot(objects: TreeObjects, snapshot: str) -> tuple[set[bytes], frozenset[bytes]]:
    files = objects.get_files(snapshot)
    return collect_parents(files), _select_manifests(files)


def _select_manifests(paths: Iterable[bytes]) -> frozenset[bytes]:
    return frozenset(filter(compile_globs(collect_column("manifests")), set(map(get_basename, paths))))


def has_manifest(toolchain: Toolchain, manifests: frozenset[bytes]) -> bool:
    return any(map(compile_globs(toolchain.manifests), manifests))
