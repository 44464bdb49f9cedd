"""Policy evaluation: the configured rules and the Python policy decide whether an action may start."""

import inspect
from functools import cache

from pydantic import TypeAdapter

from sealrun.activities.worker_context import Policy, WorkerContext
from sealrun.adapters.threads import run_in_thread
from sealrun.contracts.digests import encode_canonical, exceeds_depth
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.policy import Action, PolicyResult
from sealrun.contracts.run.policy_rules import PolicyOutcome, combine_decisions, evaluate_rules
from sealrun.contracts.values import MAX_INLINE_BYTES, MAX_INLINE_DEPTH
from sealrun.contracts.wire import format_validation_error


async def evaluate_policy(
    worker_context: WorkerContext, action: Action, approved_digests: tuple[str, ...]
) -> PolicyOutcome:
    """Combine the decisions of the configured rules and of each Python policy on `action`."""
    config = worker_context.config.read()
    decisions = [evaluate_rules(config.rules, action)]
    configured_policy = worker_context.load_callable(config.policy) if config.policy else None
    for policy in (worker_context.policy, configured_policy):
        if policy:
            decisions.append(await _call_policy_function(policy, action))
    return combine_decisions(decisions, action, approved_digests)


async def _call_policy_function(policy: Policy, action: Action) -> PolicyResult:
    try:
        return_value = await run_in_thread(lambda: policy(action))
        return_value = await return_value if inspect.isawaitable(return_value) else return_value
    except Exception as error:
        raise SealrunError("INVALID_CONFIG", f"the policy raised {error!r}"[:1000]) from error
    try:
        decision = _get_decision_adapter().validate_python(return_value)
        if len(encode_canonical(decision.model_dump())) > MAX_INLINE_BYTES:
            raise ValueError(f"it is over {MAX_INLINE_BYTES:,} bytes")
        if exceeds_depth(decision.model_dump(), MAX_INLINE_DEPTH):
            raise ValueError(f"it is nested more than {MAX_INLINE_DEPTH} levels deep")
    except ValueError as error:
        message = f"the policy's result is not valid: {format_validation_error(error)}"
        raise SealrunError("INVALID_CONFIG", message) from None
    return decision


@cache
def _get_decision_adapter() -> TypeAdapter[PolicyResult]:
    return TypeAdapter(PolicyResult)
