"""Evaluation of the configured policy rules, and the combination of several policy decisions."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sealrun.contracts.config import Rule, RuleMatch
from sealrun.contracts.digests import digest_json
from sealrun.contracts.failures import Failure
from sealrun.contracts.globs import build_glob_matcher
from sealrun.contracts.policy import Action, Allow, Deny, PolicyResult, Wait
from sealrun.contracts.run.activity_messages import WaitRequest

ALLOW = Allow()
_STRICTNESS = {"allow": 0, "wait": 1, "deny": 2}


class PolicyOutcome(NamedTuple):
    decision: dict[str, Any]
    """The decision to record."""
    blocker: WaitRequest | Failure | None
    """What prevents the action from starting, if anything."""


def combine_decisions(
    decisions: Iterable[PolicyResult], action: Action, approved_digests: tuple[str, ...]
) -> PolicyOutcome:
    """Apply the strictest decision. A wait is satisfied only if its digest is in `approved_digests`."""
    for decision in sorted(decisions, key=lambda decision: -_STRICTNESS[decision.kind]):
        if isinstance(decision, Deny):
            failure = Failure(code="DENIED", message=f"by policy: {decision.reason}")
            return PolicyOutcome(decision.model_dump(), failure)
        if isinstance(decision, Wait):
            digest = digest_json(["action", action.model_dump(mode="json"), decision.model_dump()])
            if digest not in approved_digests:
                wait_request = WaitRequest(
                    kind="action", digest=digest, message=decision.reason, request=decision.request
                )
                return PolicyOutcome(decision.model_dump(), wait_request)
    return PolicyOutcome({"kind": "allow"}, None)


def evaluate_rules(rules: tuple[Rule, ...], action: Action) -> PolicyResult:
    """Apply the first matching rule to each path of `action` separately. Return the strictest decision."""
    decisions: list[PolicyResult] = [ALLOW]
    paths = action.paths
    for rule in rules:
        if not _matches_action(rule.match, action):
            continue
        unmatched_paths: tuple[str, ...] = ()
        if rule.match.paths:
            matches_path = build_glob_matcher(rule.match.paths)
            unmatched_paths = tuple(path for path in paths if not matches_path(path))
            if len(unmatched_paths) == len(paths):
                continue
        decisions.append(_build_rule_decision(rule, action))
        if not (paths := unmatched_paths):
            break
    return max(decisions, key=lambda decision: _STRICTNESS[decision.kind])


def _build_rule_decision(rule: Rule, action: Action) -> PolicyResult:
    if rule.then == "allow":
        return ALLOW
    assert rule.reason
    if rule.then == "deny":
        return Deny(reason=rule.reason)
    displayed_fields = action.model_dump(
        mode="json", exclude_defaults=True, exclude={"prompt", "decisions", "paths", "id"}
    )
    return Wait(
        reason=rule.reason,
        request={k: v[:2000] if isinstance(v, str) else v for k, v in displayed_fields.items()},
    )


def _matches_action(match: RuleMatch, action: Action) -> bool:
    for key in match.model_fields_set - {"paths"}:
        actual = getattr(action, key)
        values = actual if isinstance(actual, tuple) else () if actual is None else (actual,)
        if not any(fnmatchcase(value, pattern) for value in values for pattern in getattr(match, key)):
            return False
    return True
