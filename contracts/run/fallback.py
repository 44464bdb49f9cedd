"""Lane fallback: which failures trigger it, and which adapter, login or model each failure disables."""

from datetime import datetime, timedelta

from sealrun.contracts.attempt import CallResult, Identity, Lane
from sealrun.contracts.base import Model
from sealrun.contracts.failures import Code, Failure

_DISABLED_SCOPE_BY_CODE: dict[Code, str] = {
    "INVALID_CONFIG": "adapter",
    "MISSING_CLI": "adapter",
    "AUTH": "login",
    "BILLING": "model",
    "MODEL_UNAVAILABLE": "model",
    "QUOTA": "model",
}
# An engine that reports a reset time in the past must not be relaunched immediately.
_STALE_RESET_DELAY = timedelta(minutes=1)


class DisabledLane(Model):
    """Why the lanes of one adapter, login or model are disabled. `until` is None for the rest of the run."""

    failure: Failure
    until: datetime | None = None


DisabledLanes = dict[str, DisabledLane]


def get_lane_key(lane: Lane) -> str:
    return f"{lane.engine} {lane.model or ''}"


def triggers_fallback(failure: Failure | None) -> bool:
    return failure is not None and failure.code in _DISABLED_SCOPE_BY_CODE


def disable_lane(disabled_lanes: DisabledLanes, identity: Identity, call: CallResult, now: datetime) -> None:
    """Add the scope that the failure of `call` affects, if any, to `disabled_lanes`.

    `identity` must be the requested one, never the one that the engine reported.
    """
    if call.failure is None or call.failure.code not in _DISABLED_SCOPE_BY_CODE or call.request_at_fault:
        return
    until = call.resets_at if call.failure.code == "QUOTA" else None
    if until and until <= now:
        until = now + _STALE_RESET_DELAY
    scope_key = _get_scope_keys(identity)[_DISABLED_SCOPE_BY_CODE[call.failure.code]]
    disabled_lanes[scope_key] = DisabledLane(failure=call.failure, until=until)


def find_disabled_lane(
    disabled_lanes: DisabledLanes, identity: Identity, now: datetime
) -> DisabledLane | None:
    for scope_key in _get_scope_keys(identity).values():
        entry = disabled_lanes.get(scope_key)
        if entry and (entry.until is None or entry.until > now):
            return entry
    return None


def _get_scope_keys(identity: Identity) -> dict[str, str]:
    provider = identity.provider or identity.adapter
    return {
        "adapter": f"adapter {identity.adapter}",
        "login": f"login {identity.adapter} {provider}",
        "model": f"model {provider} {identity.model or ''}",
    }
