"""Python inside a sandbox: Sealrun's own interpreter and package, and the user's editable installs."""

import functools
import hashlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from sealrun.adapters.filesystem.paths import resolve_paths
from sealrun.adapters.filesystem.private_files import write_private_file
from sealrun.adapters.filesystem.state_directory import Subdirectory

_HOOK_PATH = Path(__file__).with_name("editable_hook.py")
_INSTALLED_HOOK_NAME = "sitecustomize.py"


@functools.cache
def list_program_paths() -> list[str]:
    """Return the paths of the interpreter and the package, without the rest of Sealrun's source tree."""
    package = Path(__file__).parents[2]
    layers = ("activities", "adapters", "contracts", "hosts", "workflows", "worker.py")
    roots = {package, Path(__file__).resolve().parents[2]}
    links = [package.parent] if package.parent.name.startswith("__editable__") else []
    parts = [root / layer for root in sorted(roots) for layer in layers]
    return list(dict.fromkeys(resolve_paths([sys.prefix, sys.base_prefix, *links, *parts])))


def install_editable_hook(state_directory: Path, workspace: str, checkout: str) -> str:
    """Return a directory for PYTHONPATH that redirects editable installs of `workspace` to `checkout`.

    This is for installs in a system or conda Python. A copied virtual environment needs no hook.
    """
    prefixes = resolve_paths([sys.prefix, sys.base_prefix])
    source = f"{_HOOK_PATH.read_text()}\n\ninstall_redirector({workspace!a}, {checkout!a}, {prefixes!a})\n"
    directory = state_directory / Subdirectory.PYTHON_HOOKS / hashlib.sha256(source.encode()).hexdigest()[:24]
    if not (directory / _INSTALLED_HOOK_NAME).exists():
        state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(parents=True, exist_ok=True)
        write_private_file(directory / _INSTALLED_HOOK_NAME, source.encode())
    return os.path.realpath(directory)


def redirects_to_any_checkout(hook_directory: Path, checkouts: Iterable[str]) -> bool:
    """Return whether `install_editable_hook` created `hook_directory` for one of the resolved `checkouts`."""
    try:
        source = (hook_directory / _INSTALLED_HOOK_NAME).read_text()
    except FileNotFoundError:
        return False
    return any(ascii(checkout) in source for checkout in checkouts)
