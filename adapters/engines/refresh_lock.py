"""The token refresh lock: refresh tokens are single-use, so one attempt refreshes and the others wait."""

import asyncio
import base64
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any

from sealrun.adapters.engines.logins import Login, iter_leaves
from sealrun.adapters.filesystem.locks import try_lock

_LOCK_TIMEOUT_SECONDS = 15
_EXPIRY_MARGIN_SECONDS = 300
"""How long before its expiry a CLI refreshes a token."""


async def acquire_refresh_lock(login: Login, cleanup: ExitStack, timeout: float) -> bool:
    """Wait until `login` is unexpired, this call holds the refresh lock, or the wait times out.

    Return whether another call held the lock.
    """
    has_waited = False
    deadline = time.monotonic() + min(_LOCK_TIMEOUT_SECONDS, timeout / 2)
    while is_expired(login.read()) and time.monotonic() < deadline:
        with ExitStack() as lock_stack, suppress(FileNotFoundError):
            file = lock_stack.enter_context(open(login.user_path, "rb"))
            if not try_lock(file.fileno()):
                has_waited = True
                await asyncio.sleep(0.1)
                continue
            cleanup.callback(asyncio.get_running_loop().call_later(_LOCK_TIMEOUT_SECONDS, file.close).cancel)
            cleanup.push(lock_stack.pop_all())
            break
    return has_waited


def is_expired(document: dict[str, Any]) -> bool:
    return any(
        0 < expiry_time < time.time() + _EXPIRY_MARGIN_SECONDS for expiry_time in _iter_expiry_times(document)
    )


def _iter_expiry_times(document: dict[str, Any]) -> Iterator[float]:
    for key, value in iter_leaves(document):
        with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError):
            if key == "access_token":  # Codex stores the expiry only in the JWT's `exp` claim.
                yield float(json.loads(base64.urlsafe_b64decode(value.split(".")[1] + "=="))["exp"])
            elif key.startswith("expir") and isinstance(value, str):
                yield datetime.fromisoformat(value).timestamp()
            elif key.startswith("expir") and key != "expires_in":
                yield value / 1000
