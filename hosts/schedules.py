"""Scheduled runs (cron expressions and intervals), implemented with Temporal Schedules."""

import contextlib
import os
import re
import zoneinfo
from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import tzlocal
from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from sealrun.adapters.environments import (
    get_schedule_environment_name,
    release_schedule_environment,
    save_schedule_environment,
)
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Graph
from sealrun.contracts.quantities import MAX_DURATION_SECONDS
from sealrun.contracts.report import View
from sealrun.contracts.wire import DEFAULT_QUEUE, MEMO_KEY, WORKFLOW_TYPE, StartRequest
from sealrun.hosts.client import Client
from sealrun.hosts.run_validation import load_validated_graph, prepare_run
from sealrun.hosts.temporal.memo import build_memo
from sealrun.hosts.temporal.run_queries import QUERY_TIMEOUT

NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w-]{0,99}", re.ASCII)
NEVER_DUE_MESSAGE = "the cron expression never matches a date"
# Times missed during an outage become due together, so the first starts a run and the rest are skipped.
SCHEDULE_POLICY = temporal.SchedulePolicy(
    overlap=temporal.ScheduleOverlapPolicy.SKIP, catchup_window=timedelta(days=30)
)


class Schedule(View):
    name: str
    when: str | None
    """As provided. This, `graph` and `workspace` are None for a schedule created with Temporal's tools."""
    graph: str | None
    workspace: str | None
    paused: bool
    next: datetime | None
    started: int
    skipped: int
    """The number of times skipped because a run was still open or the catch-up window had passed."""
    last_run: str | None
    open_run: str | None
    """No other run starts until this one ends."""


class Schedules:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def add(
        self,
        name: str,
        graph: Graph | Path | str | dict[str, Any],
        inputs: Mapping[str, Any] | None = None,
        *,
        workspace: Path | str = ".",
        cron: str | None = None,
        every: timedelta | None = None,
        timezone: str | None = None,
        replace: bool = False,
    ) -> Schedule:
        """Create a schedule with a copy of `graph`, `inputs` and, on the embedded server, `os.environ`.

        `timezone` applies to `cron`. Default: this machine's time zone.
        """
        client = self._client
        if not NAME_PATTERN.fullmatch(name):
            raise SealrunError("BAD_INPUT", "a schedule name must have 1 to 100 letters, digits, _ and -")
        spec, when = _build_spec(cron, every, timezone)
        _, graph_name, start = prepare_run(
            load_validated_graph(graph), inputs or {}, workspace, None, local=client.server.embedded
        )
        existing = await self._find_description(name)
        if existing and not (replace and _is_graph_schedule(existing)):
            raise SealrunError(
                "BAD_INPUT", f"the schedule {name} exists; choose another name, or --replace it"
            )
        if client.server.embedded:
            start = start.model_copy(update={"environment": get_schedule_environment_name(name)})
        schedule = temporal.Schedule(
            action=_build_action(name, graph_name, when, start), spec=spec, policy=SCHEDULE_POLICY
        )
        await (self._replace(existing, schedule) if existing else self._create(name, schedule))
        return await self.get(name)

    async def get(self, name: str) -> Schedule:
        return await self._summarize(await self._require_description(name))

    async def list(self) -> list[Schedule]:
        """Return the schedules sorted by name. A new schedule may be listed only after a short delay."""
        schedules = [await self._summarize(description) async for description in self.iter_descriptions()]
        return sorted(schedules, key=lambda schedule: schedule.name)

    async def remove(self, name: str) -> str | None:
        """Delete the schedule `name`. Return the id of its open run, which continues, or None."""
        await self._require_description(name)
        handle = self._client.temporal.get_schedule_handle(name)
        with self._client.errors():
            await handle.pause(note="being removed", rpc_timeout=QUERY_TIMEOUT)
            open_run = _get_open_run(await self._require_description(name))
            await handle.delete(rpc_timeout=QUERY_TIMEOUT)
        if self._client.server.embedded:
            release_schedule_environment(self._client.state_directory, name, open_run)
        return open_run

    async def iter_descriptions(self) -> AsyncIterator[temporal.ScheduleDescription]:
        """Yield Temporal's description of each schedule that starts a graph."""
        with self._client.errors():
            async for entry in await self._client.temporal.list_schedules(rpc_timeout=QUERY_TIMEOUT):
                description = await self._find_description(entry.id)
                if description and _is_graph_schedule(description):
                    yield description

    async def _create(self, name: str, schedule: temporal.Schedule) -> None:
        self._save_environment(name)
        try:
            with self._client.errors(), _translate_spec_errors():
                await self._client.temporal.create_schedule(name, schedule, rpc_timeout=QUERY_TIMEOUT)
        except temporal.ScheduleAlreadyRunningError:
            raise SealrunError("BAD_INPUT", f"the schedule {name} exists; choose another name") from None
        except SealrunError as error:
            if error.code == "BAD_INPUT" and self._client.server.embedded:
                release_schedule_environment(self._client.state_directory, name, None)
            raise
        if not (await self.get(name)).next:
            await self.remove(name)
            raise SealrunError("BAD_INPUT", NEVER_DUE_MESSAGE)

    async def _replace(self, existing: temporal.ScheduleDescription, schedule: temporal.Schedule) -> None:
        await self._update(existing.id, schedule)
        if not (await self.get(existing.id)).next:
            await self._update(existing.id, existing.schedule)
            raise SealrunError("BAD_INPUT", NEVER_DUE_MESSAGE)
        self._save_environment(existing.id)

    async def _update(self, name: str, schedule: temporal.Schedule) -> None:
        handle = self._client.temporal.get_schedule_handle(name)
        with self._client.errors(), _translate_spec_errors():
            await handle.update(lambda _: temporal.ScheduleUpdate(schedule), rpc_timeout=QUERY_TIMEOUT)

    def _save_environment(self, name: str) -> None:
        if self._client.server.embedded:
            save_schedule_environment(self._client.state_directory, name, os.environ)

    async def _find_description(self, name: str) -> temporal.ScheduleDescription | None:
        handle = self._client.temporal.get_schedule_handle(name)
        with self._client.errors():
            try:
                return await handle.describe(rpc_timeout=QUERY_TIMEOUT)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
        return None

    async def _require_description(self, name: str) -> temporal.ScheduleDescription:
        description = await self._find_description(name) if name else None
        if not description or not _is_graph_schedule(description):
            raise SealrunError(
                "BAD_INPUT", f"there is no schedule {name!r}; `sealrun schedule list` lists them"
            )
        return description

    async def _summarize(self, description: temporal.ScheduleDescription) -> Schedule:
        info, memo = description.info, None
        memo_fields = description.raw_description.schedule.action.start_workflow.memo.fields
        if MEMO_KEY in memo_fields:
            [memo] = await self._client.temporal.data_converter.decode([memo_fields[MEMO_KEY]])
        memo = memo if isinstance(memo, dict) else {}
        paused = description.schedule.state.paused
        recent_actions = description.raw_description.info.recent_actions
        return Schedule(
            name=description.id,
            when=memo.get("when"),
            graph=memo.get("name"),
            workspace=memo.get("workspace"),
            paused=paused,
            next=None if paused else next(iter(info.next_action_times), None),
            started=info.num_actions,
            skipped=info.num_actions_skipped_overlap + info.num_actions_missed_catchup_window,
            last_run=recent_actions[-1].start_workflow_result.workflow_id if recent_actions else None,
            open_run=_get_open_run(description),
        )


def _build_action(
    name: str, graph_name: str, when: str, start: StartRequest
) -> temporal.ScheduleActionStartWorkflow:
    return temporal.ScheduleActionStartWorkflow(
        WORKFLOW_TYPE,
        start.model_dump(exclude_none=True),
        id=name,
        task_queue=DEFAULT_QUEUE,
        static_summary=graph_name[:80],
        memo=build_memo(graph_name, start.workspace, when=when),
    )


def _build_spec(
    cron: str | None, every: timedelta | None, zone: str | None
) -> tuple[temporal.ScheduleSpec, str]:
    if cron is not None and every is None:
        if len(cron.split()) != 5 and cron not in ("@hourly", "@daily", "@weekly", "@monthly", "@yearly"):
            hint = "use five fields, as in '30 3 * * MON-FRI', or @hourly, @daily, @weekly or @monthly"
            raise SealrunError("BAD_INPUT", f"{cron[:100]!r} is not a cron expression: {hint}")
        zone = _resolve_time_zone(zone)
        spec = temporal.ScheduleSpec(cron_expressions=_split_day_fields(cron), time_zone_name=zone)
        return spec, f"{cron} ({zone})"
    if every is None or cron is not None:
        raise SealrunError("BAD_INPUT", "pass exactly one of --cron and --every")
    if zone is not None:
        raise SealrunError("BAD_INPUT", "--timezone requires --cron, and cannot be used with --every")
    if not 1 <= every.total_seconds() <= MAX_DURATION_SECONDS or every.microseconds:
        raise SealrunError("BAD_INPUT", "--every must be a whole number of seconds, from 1s to ten years")
    interval = temporal.ScheduleIntervalSpec(every)
    return temporal.ScheduleSpec(intervals=[interval]), f"every {_format_duration(every)}"


def _split_day_fields(cron: str) -> list[str]:
    """Split `cron` in two if it sets both day and weekday: cron matches either, but Temporal needs both."""
    if cron.startswith("@"):
        return [cron]
    minute, hour, day, month, weekday = cron.split()
    if day[0] in "*?" or weekday[0] in "*?":
        return [cron]
    return [f"{minute} {hour} {day} {month} *", f"{minute} {hour} * {month} {weekday}"]


def _resolve_time_zone(name: str | None) -> str:
    try:
        return zoneinfo.ZoneInfo(tzlocal.get_localzone_name() or "UTC" if name is None else name).key
    except (LookupError, ValueError, OSError):
        if name is None:
            cause = "cannot detect this machine's time zone"
        else:
            cause = f"no time zone is named {name!r}"
        raise SealrunError(
            "BAD_INPUT", f"{cause}; pass --timezone with a name such as Europe/Paris"
        ) from None


def _format_duration(every: timedelta) -> str:
    minutes, seconds = divmod(every.seconds, 60)
    parts = zip((every.days, *divmod(minutes, 60), seconds), "dhms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)


@contextlib.contextmanager
def _translate_spec_errors() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        raise SealrunError("BAD_INPUT", f"the schedule is refused: {error.message}") from None


def _is_graph_schedule(description: temporal.ScheduleDescription) -> bool:
    return description.raw_description.schedule.action.start_workflow.workflow_type.name == WORKFLOW_TYPE


def _get_open_run(description: temporal.ScheduleDescription) -> str | None:
    return next((run.workflow_id for run in description.raw_description.info.running_workflows), None)
