"""Format a change as a git patch, from which `git apply` reproduces the exact bytes."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from sealrun.adapters.apply.git_objects import compute_object_id, quote_path, to_git_mode
from sealrun.adapters.apply.steps import FileVersion, Step
from sealrun.adapters.diffs.hunks import MAX_TEXT_BYTES, Block, compute_hunks, split_lines
from sealrun.adapters.stores.base import Store
from sealrun.contracts.change import SYMLINK_MODE, FileChange

_NULL_OBJECT_ID = "0" * 40
_BASE85_LINE_BYTES = 52


def write_patch(store: Store, files: Sequence[FileChange], output: BinaryIO) -> None:
    for path, before, after in map(Step.from_change, files):
        if before and after and (before.mode == SYMLINK_MODE) != (after.mode == SYMLINK_MODE):
            parts = [(before, None), (None, after)]  # One patch cannot convert between file and symlink.
        else:
            parts = [(before, after)]
        for old, new in parts:
            output.writelines(_format_file_patch(store, path, old, new))


def _format_file_patch(
    store: Store, path: bytes, before: FileVersion | None, after: FileVersion | None
) -> Iterator[bytes]:
    old_mode, new_mode = (to_git_mode(version.mode) if version else None for version in (before, after))
    old, new = (version.digest if version else None for version in (before, after))
    if (old, old_mode) == (new, new_mode):
        return  # Git tracks no permission bit except the owner's executable bit.
    names = quote_path(b"a/" + path), quote_path(b"b/" + path)
    yield b"diff --git %s %s\n" % names
    if not old or not new:
        yield f"{'deleted' if old else 'new'} file mode {old_mode or new_mode}\n".encode()
    elif old_mode != new_mode:
        yield f"old mode {old_mode}\nnew mode {new_mode}\n".encode()
    if old == new:
        return
    blob_ids = (compute_object_id(store, digest) if digest else _NULL_OBJECT_ID for digest in (old, new))
    yield f"index {'..'.join(blob_ids)}{f' {old_mode}' if old_mode == new_mode else ''}\n".encode()
    old_text, new_text = _read_text(store, old), _read_text(store, new)
    if old_text is None or new_text is None:
        yield b"GIT binary patch\n"
        yield from _format_binary_literal(store, new)
        yield from _format_binary_literal(store, old)
    elif old_text or new_text:
        yield b"--- %s\n+++ %s\n" % (names[0] if old else b"/dev/null", names[1] if new else b"/dev/null")
        yield from _format_text_hunks(split_lines(old_text), split_lines(new_text))


def _read_text(store: Store, digest: str | None) -> bytes | None:
    """Return the content if it is UTF-8 text within MAX_TEXT_BYTES, else None. A patch is always UTF-8."""
    if not digest:
        return b""
    if store.get_size(digest) > MAX_TEXT_BYTES:
        return None
    data = store.get(digest)
    try:
        return None if "\0" in data.decode() else data
    except UnicodeDecodeError:
        return None


def _format_text_hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for hunk in compute_hunks(old, new):
        yield b"@@ -%s +%s @@\n" % (
            _format_range([block.old for block in hunk]),
            _format_range([block.new for block in hunk]),
        )
        for block in hunk:
            yield from _format_block(block, old, new)


def _format_range(ranges: list[range]) -> bytes:
    count = ranges[-1].stop - ranges[0].start
    return b"%d,%d" % (ranges[0].start + bool(count), count)


def _format_block(block: Block, old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    sides = [(b" ", old, block.old)] if block.is_equal else [(b"-", old, block.old), (b"+", new, block.new)]
    for sign, lines, indexes in sides:
        for index in indexes:
            line = lines[index]
            yield sign + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _format_binary_literal(store: Store, digest: str | None) -> Iterator[bytes]:
    yield b"literal %d\n" % (store.get_size(digest) if digest else 0)
    deflater = zlib.compressobj(1)
    pending = b""
    for chunk in store.iter_chunks(digest) if digest else ():
        pending += deflater.compress(chunk)
        complete_length = len(pending) - len(pending) % _BASE85_LINE_BYTES
        yield from _encode_base85_lines(pending[:complete_length])
        pending = pending[complete_length:]
    yield from _encode_base85_lines(pending + deflater.flush())
    yield b"\n"


def _encode_base85_lines(data: bytes) -> Iterator[bytes]:
    """Yield base85 lines, each prefixed with its decoded length as a letter: A to Z, then a to z."""
    encoded = base64.b85encode(data, pad=True)
    for start in range(0, len(data), _BASE85_LINE_BYTES):
        length, offset = min(_BASE85_LINE_BYTES, len(data) - start), start // 4 * 5
        letter = ord("A") + length - 1 if length <= 26 else ord("a") + length - 27
        yield b"%c%s\n" % (letter, encoded[offset : offset + _BASE85_LINE_BYTES // 4 * 5])
