"""CLI version probes, cached by the executable's stat signature, and the minimum version check."""

import asyncio
import os
import re
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from sealrun.adapters.engines.engine import Engine
from sealrun.adapters.filesystem.stat_signature import encode_stat_signature
from sealrun.adapters.processes.runner import Runner
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.contracts.failures import SealrunError

_PROBE_TIMEOUT_SECONDS = 30
_VERSION_PATTERN = re.compile(r"(\d{1,9}(?:\.\d{1,9})+)(?:[-+][\w.]+)?", re.ASCII)

_version_cache: dict[tuple[object, ...], str | None] = {}
_probe_locks: WeakValueDictionary[tuple[object, ...], asyncio.Lock] = WeakValueDictionary()


async def probe_version(
    runner: Runner, engine: Engine, executable: str, process_spec: ProcessSpec, home: Path
) -> str | None:
    """Return the version that `executable --version` prints, or None. A CLI without one is still usable."""
    try:
        stat_result = os.stat(executable)
    except OSError as error:
        raise SealrunError("MISSING_CLI", f"{executable}: {error.strerror}; run: {engine.install}") from None
    cache_key = executable, encode_stat_signature(stat_result)
    async with _probe_locks.setdefault((asyncio.get_running_loop(), cache_key), asyncio.Lock()):
        if cache_key not in _version_cache:
            output = bytearray()
            limits = {
                "timeout": min(process_spec.limits.timeout, _PROBE_TIMEOUT_SECONDS),
                "grace": 0,
                "max_output": 65536,
            }
            process_exit = await runner.run(
                replace(process_spec, limits=process_spec.limits.model_copy(update=limits), log=None),
                [executable, "--version"],
                engine_variables=engine.private_environment(home),
                on_stdout=output.extend,
                on_stderr=lambda chunk: None,
            )
            if process_exit.stop_reason:
                return None
            match = (
                _VERSION_PATTERN.search(output.decode(errors="replace")) if process_exit.code == 0 else None
            )
            _version_cache[cache_key] = match[0] if match else None
    return _version_cache[cache_key]


def check_version(engine: Engine, version: str | None) -> None:
    if (numbers := _parse_version(version or "")) and numbers < _parse_version(engine.oldest):
        message = f"{engine.name} {version} is older than {engine.oldest}; upgrade it with: {engine.install}"
        raise SealrunError("INVALID_CONFIG", message)


def _parse_version(version: str) -> tuple[int, ...]:
    match = _VERSION_PATTERN.search(version)
    return (*map(int, match[1].split(".")), 0)[:3] if match else ()
