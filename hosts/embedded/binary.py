"""Find the `temporal` executable on PATH, or else download it once from conda-forge."""

import asyncio
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from sealrun.adapters.filesystem.locks import lock_path
from sealrun.contracts.failures import SealrunError

PACKAGE = "temporalio-cli"


def ensure_temporal_binary() -> Path:
    if executable := shutil.which("temporal"):
        return Path(executable).absolute()
    cache_directory = platformdirs.user_cache_path("sealrun", ensure_exists=True)
    prefix = cache_directory / PACKAGE
    with lock_path(cache_directory / "install.lock", create=True):
        if not (prefix / "complete").exists():
            print(f"Downloading the Temporal server from conda-forge into {prefix} (once)…", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            _install_package(prefix, cache_directory / "packages")
            (prefix / "complete").touch()
    return prefix / "bin" / "temporal"


def _install_package(prefix: Path, download_directory: Path) -> None:
    import rattler

    async def install() -> None:
        gateway = rattler.Gateway(cache_dir=download_directory)
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            ["conda-forge"], [PACKAGE], gateway=gateway, virtual_packages=virtual_packages
        )
        await rattler.install(records, prefix, cache_dir=download_directory, show_progress=False)

    try:
        with ThreadPoolExecutor(1) as executor:  # The calling thread may already run an event loop.
            executor.submit(asyncio.run, install()).result()
    except Exception as error:  # rattler's errors share no base class.
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        hint = "put Temporal's `temporal` CLI on PATH, or set TEMPORAL_ADDRESS"
        raise SealrunError("INVALID_CONFIG", f"cannot fetch the Temporal server ({cause}); {hint}") from None
    finally:
        shutil.rmtree(download_directory, ignore_errors=True)
