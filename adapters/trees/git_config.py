"""Selects and formats the user's git configuration for a checkout, without their commands and URLs."""

import re
from collections.abc import Iterable, Mapping, Sequence

ConfigEntry = tuple[str, str]
"""A key as `git config --list` prints it, and its value."""

_PORTABLE_KEY = re.compile(
    r"branch\..+\.merge|remote\..+\.fetch|submodule\.(.+\.)?active|submodule\..+\.(ignore|branch)"
    r"|core\.(abbrev|quotepath|symlinks)|push\.default|log\.(date|decorate)|(tag|branch)\.sort"
    r"|diff\.(algorithm|renames|ignoresubmodules)|status\.showuntrackedfiles"
)
_REMOTE_NAME_KEY = re.compile(r"branch\..+\.(remote|pushremote)|remote\.pushdefault")
_PARTIAL_CLONE_KEY = re.compile(r"remote\..+\.promisor|extensions\.partialclone")

# Git fetches a missing object by running `uploadpack`, so this is the error that the attempt sees.
_PARTIAL_CLONE_MESSAGE = (
    "sealrun: the repository is a partial clone that lacks this object, and an attempt cannot fetch it. "
    "Run the same git command once in the workspace to download it."
)
_PARTIAL_CLONE_CONFIG = [
    ("remote.sealrun-partial-clone.url", "."),
    ("remote.sealrun-partial-clone.promisor", "true"),
    ("remote.sealrun-partial-clone.skipfetchall", "true"),
    ("remote.sealrun-partial-clone.uploadpack", f"echo '{_PARTIAL_CLONE_MESSAGE}' >&2; false"),
]
# Git LFS finds the user's objects next to the alternate object directory. For a missing object, it writes
# the pointer file.
_LFS_CONFIG = [
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
    ("lfs.skipdownloaderrors", "true"),
]


def select_portable_config(config: Sequence[ConfigEntry]) -> list[ConfigEntry]:
    keys = {key for key, _ in config}
    # The value of a key that names a remote may be a URL with credentials instead.
    remote_names = {".", *(match[1] for key in keys if (match := re.fullmatch(r"remote\.(.+)\.fetch", key)))}
    selected = [
        (key, value)
        for key, value in config
        if _PORTABLE_KEY.fullmatch(key) or (_REMOTE_NAME_KEY.fullmatch(key) and value in remote_names)
    ]
    if "submodule.active" not in keys:
        # A configured URL marks a submodule as active. It comes first, so that `active` overrides it.
        urls = (key for key in sorted(keys) if re.fullmatch(r"submodule\..+\.url", key))
        selected[:0] = [(key.removesuffix("url") + "active", "true") for key in urls]
    if any(map(_PARTIAL_CLONE_KEY.fullmatch, keys)):
        selected += _PARTIAL_CLONE_CONFIG
    if any(key.startswith("filter.lfs.") and "git-lfs" in value for key, value in config):
        selected += _LFS_CONFIG
    return selected


def format_config(
    object_format: str, core_settings: Mapping[str, str], extra_entries: Iterable[ConfigEntry]
) -> str:
    """Return the text of a private repository's `config` file."""
    is_extended = object_format != "sha1"
    entries = [
        ("core.repositoryformatversion", str(int(is_extended))),
        ("core.bare", "false"),
        ("core.protectNTFS", "false"),
        *((f"core.{name}", value) for name, value in core_settings.items()),
        ("user.name", "Sealrun"),
        ("user.email", "sealrun@localhost"),
        ("gc.auto", "0"),
        *([("extensions.objectformat", object_format)] if is_extended else []),
        *extra_entries,
    ]
    lines, previous_header = [], None
    for key, value in entries:
        section, _, remainder = key.partition(".")
        subsection, _, name = remainder.rpartition(".")
        header = f"[{section} {_quote_string(subsection)}]" if subsection else f"[{section}]"
        if header != previous_header:
            lines.append(previous_header := header)
        # Some tools parse this file themselves, and expect quotes only where git would write them.
        is_literal = re.fullmatch(r"[\w./*+:@-]+", value)
        lines.append(f"\t{name} = {value if is_literal else _quote_string(value)}")
    return "\n".join(lines) + "\n"


def _quote_string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
