"""The prepare phase, before any target is written: verify, back up, stage and journal the intent."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sealrun.adapters.apply import directories
from sealrun.adapters.apply.attributes import Attributes, set_attributes
from sealrun.adapters.apply.journal import Journal
from sealrun.adapters.apply.plans import BackupEntry, WritePlan
from sealrun.adapters.apply.recovery import get_inode_signature
from sealrun.adapters.apply.staleness import build_stale_error, find_blocking_paths
from sealrun.adapters.apply.steps import Step, sort_steps
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.filesystem.descriptors import write_all
from sealrun.adapters.filesystem.hashes import digest_chunks
from sealrun.adapters.filesystem.paths import collect_parents, format_paths
from sealrun.contracts.change import SYMLINK_MODE
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError

_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
_MAX_LINK_TARGET_BYTES = 4096


@dataclass(frozen=True)
class WriteRequest:
    steps: Sequence[Step]
    read_content: Callable[[Step], Iterable[bytes]]
    sources: Sequence[Step] = ()
    new_sources: Sequence[bytes] = ()
    """Files that match the source globs now but did not at snapshot time."""
    get_attributes: Callable[[Step], Attributes] | None = None
    """Defaults to the attributes of the replaced file, with the step's mode."""
    target_directories: dict[bytes, Attributes] | None = None


def prepare_write(workspace: Workspace, journal: Journal, request: WriteRequest) -> WritePlan:
    """Run the prepare phase. On an error no target is modified, and the caller must roll back `journal`."""
    steps = sort_steps(request.steps)
    backup_entries = _verify_and_back_up(workspace, journal, request)
    directories.require_writable(workspace, steps)
    plan = WritePlan(
        journal,
        steps,
        backup_entries,
        directories.scan_directories(workspace, steps),
        request.target_directories,
    )
    plan.verify_backup(backup_entries)
    plan.save()
    _stage_all(workspace, plan, request)
    inode_signatures = [
        get_inode_signature(workspace.lstat(plan.get_staged_path(index) if step.after else step.path))
        for index, step in enumerate(steps)
    ]
    journal.write("intent", {"backup": journal.read_digest("plan"), "witnesses": inode_signatures})
    return plan


def _verify_and_back_up(
    workspace: Workspace, journal: Journal, request: WriteRequest
) -> dict[bytes, BackupEntry]:
    """Check the targets and sources, and copy them into one backup file, so that one fsync suffices."""
    modified_paths = [*request.new_sources, *find_blocking_paths(workspace, request.steps)]
    backup_entries = {}
    with journal.backup_path.open("xb", buffering=2**16) as file:
        for path, before, _ in (*request.steps, *request.sources):
            offset = file.tell()
            file_state = workspace.read_state(path, None if modified_paths else file.write)
            if file_state.version != before:
                modified_paths.append(path)
            elif before and file_state.attributes:
                backup_entries[path] = BackupEntry(
                    before.digest, offset, file.tell() - offset, file_state.attributes
                )
        if modified_paths:
            raise build_stale_error(modified_paths, request.steps)
        file.flush()
        os.fsync(file.fileno())
    return backup_entries


def _stage_all(workspace: Workspace, plan: WritePlan, request: WriteRequest) -> None:
    write_indexes = [index for index, step in enumerate(plan.steps) if step.after]
    staged_paths = [plan.get_staged_path(index) for index in write_indexes]
    directories.create_parent_directories(workspace, plan, staged_paths)
    for index in write_indexes:
        try:
            _stage_step(workspace, plan, request, index)
        except OSError as error:
            error.filename = plan.steps[index].path
            raise
    workspace.sync(collect_parents(staged_paths), use_syncfs=plan.use_syncfs)


def _stage_step(workspace: Workspace, plan: WritePlan, request: WriteRequest, index: int) -> None:
    step, staged_path = plan.steps[index], plan.get_staged_path(index)
    assert step.after
    digest, mode = step.after
    attributes = (
        request.get_attributes(step) if request.get_attributes else _inherit_attributes(plan, step, mode)
    )
    parent_fd, name = workspace.resolve_entry(staged_path)
    if mode == SYMLINK_MODE:
        _stage_link(parent_fd, name, _read_link_target(step, digest, request.read_content(step)), attributes)
    else:
        fd = os.open(name, _CREATE_FLAGS, 0o600, dir_fd=parent_fd)
        try:
            _write_file(fd, step, digest, request.read_content(step))
            if attributes:
                set_attributes(fd, attributes)
            else:
                os.fchmod(fd, int(mode, 8) & 0o777)
            if not plan.use_syncfs:
                os.fsync(fd)
        finally:
            os.close(fd)
    if not attributes:
        directories.inherit_parent_owner(workspace, staged_path)


def _inherit_attributes(plan: WritePlan, step: Step, mode: str) -> Attributes | None:
    if not (backup_entry := plan.backup_entries.get(step.path)):
        return None
    _, uid, gid, xattrs = backup_entry.attributes
    return Attributes(int(mode, 8) & 0o777, uid, gid, xattrs)


def _write_file(fd: int, step: Step, digest: str, chunks: Iterable[bytes]) -> None:
    _require_digest(step, digest_chunks(chunks, partial(write_all, fd)), digest)


def _read_link_target(step: Step, digest: str, chunks: Iterable[bytes]) -> bytes:
    target = b""
    for chunk in chunks:
        target += chunk
        if len(target) > _MAX_LINK_TARGET_BYTES or b"\0" in target:
            raise SealrunError("BAD_INPUT", f"invalid symbolic link target for {format_paths([step.path])}")
    _require_digest(step, digest_bytes(target), digest)
    return target


def _stage_link(parent_fd: int, name: bytes, target: bytes, attributes: Attributes | None) -> None:
    os.symlink(target, name, dir_fd=parent_fd)
    if attributes:
        with suppress(OSError):  # A symlink's owner grants no access, and only root may set it.
            os.chown(name, attributes.uid, attributes.gid, dir_fd=parent_fd, follow_symlinks=False)


def _require_digest(step: Step, actual_digest: str, expected_digest: str) -> None:
    if actual_digest != expected_digest:
        raise SealrunError(
            "UNKNOWN", f"stored content of {format_paths([step.path])} does not hash to {expected_digest}"
        )
