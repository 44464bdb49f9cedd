"""Evaluates gitignore rules with `git check-ignore`, in an empty repository in the state directory."""

import hashlib
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from sealrun.adapters.filesystem.fsync import fsync_paths
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.git import NO_USER_CONFIG, build_git_error, run_git

IGNORE_FILE = b".gitignore"
IGNORE_CASE = b"# core.ignoreCase\n"
"""As the first line of `excludes`, this makes every rule case-insensitive."""


def find_ignored_paths(
    state_directory: StateDirectory, directory: Path, excludes: bytes, paths: Collection[bytes]
) -> set[bytes]:
    """Return the `paths` that `excludes` or a `.gitignore` in `directory` ignores. No `.git` is read."""
    if not paths:
        return set()
    env = {
        **NO_USER_CONFIG,
        "GIT_DIR": str(_ensure_empty_repository(state_directory, excludes)),
        "GIT_WORK_TREE": str(directory),
    }
    # The `./` prefix prevents git from parsing a leading colon as pathspec magic.
    request = b"".join(b"./%b\0" % path for path in paths)
    case_setting = f"core.ignoreCase={excludes.startswith(IGNORE_CASE)}"
    config_options = ["-c", f"core.excludesFile={os.devnull}", "-c", case_setting]
    args = [*config_options, "check-ignore", "--no-index", "--stdin", "-z"]
    result = run_git(args, cwd=directory, stdin=request, extra_variables=env, check=False)
    if result.returncode not in (0, 1):
        raise build_git_error(result, directory)
    return {path[2:] for path in result.stdout.split(b"\0")[:-1]}


def relativize_rules(rules: bytes, components: list[bytes]) -> bytes:
    """Rewrite a directory's ignore `rules` to be equivalent in the subdirectory at `components`."""
    lines = []
    for line in rules.removeprefix(b"\xef\xbb\xbf").splitlines():
        negation, pattern = (b"!", line[1:]) if line.startswith(b"!") else (b"", line)
        if not line.strip() or line.startswith(b"#"):
            continue
        if not components or b"/" not in pattern.rstrip().removesuffix(b"/"):
            lines.append(line)
        else:
            suffixes = dict.fromkeys(
                _iter_pattern_suffixes(pattern.removeprefix(b"/").split(b"/"), components)
            )
            lines += [negation + b"/" + suffix for suffix in suffixes if suffix]
    return b"".join(line + b"\n" for line in lines)


def create_minimal_repository(directory: Path) -> None:
    """Create the minimal files that git accepts as a repository."""
    for name in ("objects/info", "refs", "info"):
        (directory / name).mkdir(parents=True)
    (directory / "HEAD").write_text("ref: refs/heads/main\n")


def _iter_pattern_suffixes(pattern: list[bytes], components: list[bytes]) -> Iterator[bytes]:
    """Yield each suffix of `pattern` that can remain after it has matched the leading `components`."""
    if not components:
        yield b"/".join(pattern)
    elif pattern and pattern[0] == b"**":
        yield b"/".join(pattern)
        for skip_count in range(len(components)):
            yield from _iter_pattern_suffixes(
                [part for part in pattern[1:2] if part != b"**"] + pattern[2:], components[skip_count:]
            )
    elif pattern and fnmatchcase(components[0], pattern[0]):
        yield from _iter_pattern_suffixes(pattern[1:], components[1:])


def _ensure_empty_repository(state_directory: StateDirectory, excludes: bytes) -> Path:
    path = state_directory.ensure_subdirectory("ignores") / hashlib.sha256(excludes).hexdigest()
    if not path.is_dir():
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
            staged_repository = Path(temporary_directory, "git")
            create_minimal_repository(staged_repository)
            (staged_repository / "info/exclude").write_bytes(excludes)
            fsync_paths([staged_repository / "HEAD", staged_repository / "info/exclude"])
            with suppress(OSError):  # Another process created it first.
                staged_repository.rename(path)
    return path
