"""Rewrites absolute paths in copies of shared files, for a checkout that is not at the workspace's path."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cache

from sealrun.adapters.sharing.classification import collect_column, compile_globs

MAX_RELOCATED_BYTES = 256 << 20


class Relocator:
    """Only files in the toolchain table are rewritten: in any other, a path such as /app may be data."""

    def __init__(self, relocations: Iterable[tuple[str, str]]) -> None:
        self._replacements = {os.fsencode(old): os.fsencode(new) for old, new in relocations}
        alternatives = b"|".join(map(re.escape, sorted(self._replacements, key=len, reverse=True)))
        # A path starts after a separator, `file://` or an option such as -I, and ends at a name boundary.
        start = rb"(?:(?<![\w./@+~-])|(?<=//)|(?<=[ \t\"'=]-[A-Za-z]))"
        self._pattern = re.compile(rb"%b(?:%b)(?![\w.@+~-])" % (start, alternatives))

    def is_relocated_file(self, path: bytes) -> bool:
        return _compile_file_matcher()(path.lstrip(b"/"))

    def relocate_text(self, content: bytes) -> bytes:
        if b"\0" in content or not any(path in content for path in self._replacements):
            return content
        return self._pattern.sub(lambda match: self._replacements[match[0]], content)

    def relocate_link(self, link: bytes, target: bytes) -> bytes:
        """Return the target for the copy of `link`. A relative `target` outside the copy becomes absolute."""
        if not target.startswith(b"/") and (origin := self._pattern.match(link)):
            absolute_target = os.path.normpath(os.path.join(os.path.dirname(link), target))
            target = target if (absolute_target + b"/").startswith(origin[0] + b"/") else absolute_target
        match = self._pattern.match(target)
        return self._replacements[match[0]] + target[match.end() :] if match else target


@cache
def _compile_file_matcher() -> Callable[[bytes], bool]:
    match = compile_globs(collect_column("relocated_files"))
    # Most of a large node_modules is rejected by its suffix, which is far faster than the globs.
    suffixes = (b".js", b".ts", b".map", b".mjs", b".cjs", b".md", b".pyc", b".h")
    return lambda path: (not path.endswith(suffixes) or b"bin/" in path) and match(path)
