"""Format warnings about unshared, ignored, discarded and denied paths, for the review and `status`."""

import glob
import json
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sealrun.contracts.attempt import MAX_RECORDED_PATHS, AttemptRecord
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.run.proof import is_check

MAX_DISPLAYED_NAMES = 10
MAX_NAME_CHARACTERS = 200
MAX_WARNINGS_PER_FIELD = 3


class NodeAttempt(NamedTuple):
    node: str
    node_kind: str
    record: AttemptRecord


def format_file_warnings(attempts: Sequence[NodeAttempt]) -> list[str]:
    """Return bounded, escaped lines. Nodes that report the same paths share a line."""
    checks = [attempt for attempt in attempts if is_check(attempt.node_kind, attempt.record)]
    warnings = [
        *_format_groups(((a.node, a.record.unshared_paths) for a in checks), _format_unshared_paths),
        *_format_groups(((a.node, a.record.ignored_new_files) for a in attempts), _format_ignored_files),
        *_format_groups(((a.node, a.record.dropped_files) for a in attempts), _format_dropped_files),
        *_format_groups(((a.node, a.record.denied_access) for a in attempts), _format_denied_access),
    ]
    return [escape_unprintable(warning) for warning in warnings]


def _format_groups(
    paths_by_node: Iterable[tuple[str, tuple[str, ...]]], format_warning: Callable[[str, Sequence[str]], str]
) -> list[str]:
    groups: dict[tuple[str, ...], dict[str, None]] = {}
    for node, paths in paths_by_node:
        if paths:
            groups.setdefault(paths, {})[node] = None
    displayed = list(groups.items())[:MAX_WARNINGS_PER_FIELD]
    warnings = [format_warning(_format_names(list(nodes)), paths) for paths, nodes in displayed]
    if omitted_count := len(groups) - len(displayed):
        warnings.append(f"… and {omitted_count:,} more like this; `sealrun status --json` has every record.")
    return warnings


def _format_unshared_paths(nodes: str, paths: Sequence[str]) -> str:
    warning = f"Ignored paths that the checks did not get ({nodes}): {_format_names(paths)}."
    globs = [
        glob.escape(path)
        for path in paths[:MAX_DISPLAYED_NAMES]
        if path.isprintable() and "\\" not in path and len(path) <= MAX_NAME_CHARACTERS
    ]
    if not globs:
        return warning
    return f"{warning} If a test needs them, add: share: {json.dumps(globs, ensure_ascii=False)}"


def _format_ignored_files(nodes: str, paths: Sequence[str]) -> str:
    return (
        f"New ignored files that are not part of the change ({nodes}): {_format_names(paths)}. "
        "To keep one, have the writer run `git add -f` on it, or remove its ignore rule."
    )


def _format_dropped_files(nodes: str, paths: Sequence[str]) -> str:
    return (
        f"New files that were discarded ({nodes}): {_format_names(paths)}. "
        "To keep them, give the node `access: write`, and choose a workspace that contains them."
    )


def _format_denied_access(nodes: str, paths: Sequence[str]) -> str:
    return (
        f"Access that the sandbox denied ({nodes}): {_format_names(paths)}. "
        "To grant it, list the path under `readable`, or its directory under the node's `writable`."
    )


def _format_names(names: Sequence[str]) -> str:
    text = ", ".join(
        name if len(name) <= MAX_NAME_CHARACTERS else name[:MAX_NAME_CHARACTERS] + "…"
        for name in names[:MAX_DISPLAYED_NAMES]
    )
    if len(names) <= MAX_DISPLAYED_NAMES:
        return text
    qualifier = "at least " if len(names) == MAX_RECORDED_PATHS else ""
    return f"{text} and {qualifier}{len(names) - MAX_DISPLAYED_NAMES:,} more"
