"""Budget accounting for a run and its child runs: limits, reservations and charges."""

from typing import Self

from pydantic import Field

from sealrun.contracts.attempt import AttemptRecord, CallRecord, ReportedUsage
from sealrun.contracts.base import Model, State
from sealrun.contracts.failures import Failure


class BudgetLimit(Model):
    tokens: int | None = None
    dollars: float | None = None
    time: float | None = None


class Account(State):
    """The usage of one run against its `limit`. `spent` and `reserved` are token counts."""

    limit: BudgetLimit
    spent: int = 0
    reserved: int = 0
    dollars: float = 0
    seconds: float = 0
    unknown_usage_calls: int = 0
    unknown_cost_calls: int = 0

    def get_refusal_reason(self, tokens: int | None) -> str | None:
        """Return why an attempt may not start, or None. `tokens` is None if it calls no model."""
        limit = self.limit
        if limit.time is not None and self.seconds >= limit.time:
            return f"its {limit.time:g} s are spent"
        if tokens is None:
            return None
        if self.unknown_usage_calls and (limit.tokens or limit.dollars):
            return "a call's usage is unknown, so what is left cannot be told"
        if limit.tokens is not None and self.spent + self.reserved + max(tokens, 1) > limit.tokens:
            request_detail = f", and this attempt needs {tokens:,}" if tokens else ""
            spent, reserved = self.spent, self.reserved
            return f"{spent:,} of {limit.tokens:,} tokens are spent, {reserved:,} reserved{request_detail}"
        if limit.dollars is not None and self.unknown_cost_calls:
            return "a call's cost is unknown, so the dollars left cannot be told; set tokens instead"
        if limit.dollars is not None and self.dollars >= limit.dollars:
            return f"${self.dollars:.2f} of ${limit.dollars:.2f} are spent"
        return None

    def charge(self, call: CallRecord) -> None:
        if isinstance(call.usage, ReportedUsage):
            self.spent += call.usage.input_tokens + call.usage.output_tokens
            self.dollars += call.usage.cost_usd or 0
            self.unknown_cost_calls += call.usage.cost_usd is None
        elif not call.failure:  # A failed call without usage must not block the fallback lane.
            self.unknown_usage_calls += 1


class Reservation(Model):
    """Budget that is reserved for one attempt until it is charged or released."""

    attempt: str
    run: str
    limits: dict[str, BudgetLimit]
    """By run id: the attempt's own run, and each ancestor with a budget."""
    tokens: int | None


class UsageCharge(Model):
    """The actual usage of an attempt. It replaces the attempt's reservation."""

    attempt: str
    calls: tuple[CallRecord, ...]
    seconds: float

    @classmethod
    def from_record(cls, record: AttemptRecord) -> Self:
        return cls(attempt=record.id, calls=record.calls, seconds=record.seconds)


class BudgetRequest(Model):
    """An idempotent request to update a `BudgetState`."""

    reserve: Reservation | None = None
    settle: tuple[UsageCharge, ...] = ()
    """The usage to charge."""
    release: tuple[str, ...] = ()
    """The ids of stopped runs, whose remaining reservations are released."""


class BudgetResponse(Model):
    failure: Failure | None = None
    seconds_left: float | None = None
    """The remaining time under the strictest time limit. None if there is no time limit."""


class BudgetState(State):
    """The accounts by run id, and the open reservations by attempt id."""

    accounts: dict[str, Account] = Field(default_factory=dict)
    reservations: dict[str, Reservation] = Field(default_factory=dict)

    def handle_request(self, request: BudgetRequest) -> BudgetResponse:
        for charge in request.settle:
            self._apply_charge(charge)
        if stopped_runs := set(request.release):
            reservations = self.reservations.values()
            released_attempts = [entry.attempt for entry in reservations if entry.run in stopped_runs]
            for attempt in released_attempts:
                self._apply_charge(UsageCharge(attempt=attempt, calls=(), seconds=0))
        return self._reserve(request.reserve) if request.reserve else BudgetResponse()

    def _reserve(self, reservation: Reservation) -> BudgetResponse:
        accounts = {
            run: self.accounts.setdefault(run, Account(limit=limit))
            for run, limit in reservation.limits.items()
        }
        if reservation.attempt not in self.reservations:
            for run, account in accounts.items():
                if reason := account.get_refusal_reason(reservation.tokens):
                    failure = Failure(code="BUDGET", message=f"the budget of {run}: {reason}")
                    return BudgetResponse(failure=failure)
            self.reservations[reservation.attempt] = reservation
            for account in accounts.values():
                account.reserved += reservation.tokens or 0
        remaining_seconds = [a.limit.time - a.seconds for a in accounts.values() if a.limit.time is not None]
        return BudgetResponse(seconds_left=min(remaining_seconds, default=None))

    def _apply_charge(self, charge: UsageCharge) -> None:
        reservation = self.reservations.pop(charge.attempt, None)
        if reservation is None:
            return
        for run in reservation.limits:
            account = self.accounts[run]
            account.reserved -= reservation.tokens or 0
            account.seconds += charge.seconds
            for call in charge.calls:
                account.charge(call)
