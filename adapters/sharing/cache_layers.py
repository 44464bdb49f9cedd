"""Adds entries to the per-repository layer of a tool cache, which is below the user's layer."""

import os
import stat
from contextlib import suppress

from sealrun.adapters.filesystem.file_copy import copy_file, try_lstat
from sealrun.adapters.filesystem.removal import remove_path
from sealrun.adapters.sharing.mirror import Mirror, MirrorPolicy, MirrorState


def add_new_entries(source: bytes, destination: bytes, user_path: bytes | None) -> None:
    """Copy the entries of `source` that `user_path` lacks. Nothing is deleted from `destination`."""
    stat_result, existing_stat = try_lstat(source), try_lstat(destination)
    user_stat = try_lstat(user_path) if user_path else None
    if not stat_result:
        return
    if stat.S_ISDIR(stat_result.st_mode) and (user_stat or existing_stat):
        if all(stat.S_ISDIR(each.st_mode) for each in (user_stat, existing_stat) if each):
            for suffix in (b"/" + name for name in os.listdir(source)):
                add_new_entries(source + suffix, destination + suffix, user_path and user_path + suffix)
    elif not user_stat and _is_new(source, stat_result, existing_stat):
        _publish_copy(source, destination, stat_result)


def _is_new(source: bytes, stat_result: os.stat_result, existing_stat: os.stat_result | None) -> bool:
    if stat.S_ISDIR(stat_result.st_mode):
        return bool(os.listdir(source))
    if stat.S_ISREG(stat_result.st_mode):
        if not existing_stat:
            return True
        has_same_size = existing_stat.st_size == stat_result.st_size
        return not has_same_size or existing_stat.st_mtime_ns != stat_result.st_mtime_ns
    return stat.S_ISLNK(stat_result.st_mode) and not existing_stat  # Not a socket, nor an overlay's whiteout.


def _publish_copy(source: bytes, destination: bytes, stat_result: os.stat_result) -> None:
    """Copy and then rename atomically, because other attempts may be reading the layer."""
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    staged_path = os.path.dirname(destination) + b"/.staged-" + os.urandom(8).hex().encode()
    try:
        if stat.S_ISREG(stat_result.st_mode):
            copy_file(source, staged_path, stat_result)
        else:
            Mirror([source], staged_path, MirrorState(), MirrorPolicy()).sync()
        with suppress(OSError):  # A parallel attempt has added the directory.
            os.replace(staged_path, destination)
    finally:
        remove_path(staged_path)
