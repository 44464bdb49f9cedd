"""AttemptExecutor: one call of an attempt. Render, evaluate the policy, run, inspect files, validate."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from sealrun.activities.attempt.baselines import BaselineCacheEntry, compute_cache_key, mark_start_failure
from sealrun.activities.attempt.cancellation import CancellableRunner
from sealrun.activities.attempt.command_record import format_command
from sealrun.activities.attempt.concurrency_groups import lock_concurrency_group
from sealrun.activities.attempt.functions import call_function
from sealrun.activities.attempt.preparation import install_dependencies, run_setup
from sealrun.activities.attempt.process_spec import (
    build_process_spec,
    build_share_options,
    check_secrets,
    get_local_workspace,
    load_caller_environment,
)
from sealrun.activities.attempt.queued_marker import QueuedMarker
from sealrun.activities.attempt.request import RenderedAttempt, render_attempt
from sealrun.activities.policy import evaluate_policy
from sealrun.activities.values import resolve_template_context, summarize_change
from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.checkouts.checkouts import Checkout
from sealrun.adapters.checkouts.inspection import Inspection
from sealrun.adapters.engines.call import call_engine
from sealrun.adapters.engines.registry import load_engine
from sealrun.adapters.logs import download_log, get_log_path, upload_log
from sealrun.adapters.processes.command import run_command
from sealrun.adapters.processes.environment import list_secret_values
from sealrun.adapters.processes.orphan_cleanup import kill_marked_processes
from sealrun.adapters.processes.spec import BackendName, ProcessSpec
from sealrun.adapters.sandbox.denials import find_denied_paths
from sealrun.adapters.threads import run_in_thread, run_with_retries
from sealrun.contracts.attempt import MAX_RECORDED_PATHS, CallResult, ReportedUsage
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.results import check_schema
from sealrun.contracts.run.activity_messages import AttemptRequest, CallReport, WaitRequest
from sealrun.contracts.run.call_outcome import Finished, NotStarted, Paused, Stopped, WorkerOutcome
from sealrun.contracts.run.evaluation import check_requirement
from sealrun.contracts.run.sandbox_options import merge_unique


class AttemptExecutor:
    def __init__(self, worker_context: WorkerContext, request: AttemptRequest) -> None:
        self.worker_context, self.request = worker_context, request
        self.node = request.spec
        if request.secrets:
            secrets = merge_unique(request.secrets, self.node.secrets)
            self.node = self.node.model_copy(update={"secrets": secrets})
        self.command: str | None = None
        self.backend: BackendName | None = None
        self.denied_paths: list[str] = []
        self.may_cache_output = False
        self.cache_entry: BaselineCacheEntry | None = None
        self.limits = self.node.limits.model_copy(update={"timeout": request.timeout})
        self.template_context: dict[str, Any] = {}
        self.checkout: Checkout | None = None
        self.runner = CancellableRunner(worker_context.runner)
        self.final_outcome: Finished | Stopped | None = None
        self.has_started = False

    async def run(self) -> WorkerOutcome:
        worker_context, request = self.worker_context, self.request
        # Claim on the event loop, so that a shutdown cannot interleave and be reported as "never started".
        lost_delivery_id = request.lost_ticket
        if lost_delivery_id and not QueuedMarker(worker_context.state_directory, lost_delivery_id).claim():
            failure = Failure(code="INTERRUPTED", message="the attempt had started when its worker died")
            return Stopped(CallReport(call=CallResult(failure=failure)))
        if request.light and not request.rerun:
            rendered = self._render_attempt()
        else:
            rendered = await run_with_retries(self._render_attempt)
        decision, blocker = await evaluate_policy(worker_context, rendered.action, request.place.accepted)
        if isinstance(blocker, WaitRequest):
            return Paused(blocker, decision)
        if blocker:
            return Finished(CallReport(decision=decision, call=CallResult(failure=blocker)))
        async with self._acquire_slot() as may_start:
            if not may_start or worker_context.draining.is_set():
                return NotStarted()
            try:
                call = await self._execute_call(rendered)
                if self.runner.was_cancelled:
                    return await run_in_thread(lambda: self._finalize_cancelled_call(call, decision))
                return await run_with_retries(lambda: self._finalize_call(call, decision))
            except asyncio.CancelledError:
                if self.final_outcome:  # The call completed and its cost was incurred, so report it.
                    return self.final_outcome
                raise
            finally:
                if self.checkout:
                    await run_in_thread(self._release_checkout)

    @contextlib.asynccontextmanager
    async def _acquire_slot(self) -> AsyncIterator[bool]:
        """Yield False if a later delivery of this attempt claimed the marker, or the group lock timed out."""
        worker_context, request = self.worker_context, self.request
        engine = request.lane.engine if request.lane else None
        may_wait = request.concurrency_group or worker_context.is_at_capacity(engine)
        queued_marker = None
        if request.ticket and may_wait:
            queued_marker = QueuedMarker(worker_context.state_directory, request.ticket)
            queued_marker.create()
        try:
            async with (
                lock_concurrency_group(worker_context.state_directory, request.concurrency_group) as has_lock,
                worker_context.acquire_slot(engine) if has_lock else contextlib.nullcontext(),
            ):
                yield has_lock and (not queued_marker or await run_in_thread(queued_marker.claim))
        finally:
            if queued_marker:
                queued_marker.claim()

    def _render_attempt(self) -> RenderedAttempt:
        if self.request.rerun:
            kill_marked_processes(self.request.place.id)
        self.template_context = resolve_template_context(self.worker_context, self.request.scope)
        return render_attempt(self.request, self.node, self.template_context)

    async def _execute_call(self, rendered: RenderedAttempt) -> CallResult:
        worker_context, request, node = self.worker_context, self.request, self.node
        if rendered.arguments is not None:
            assert node.call
            function = worker_context.get_function(node.call)
            self.has_started = True
            return await call_function(function, rendered.arguments, self.limits)
        call = await self._run_in_checkout(rendered, request.clean_build)
        shared = self.checkout and self.checkout.shared
        is_passed_check = node.run and node.access == "read" and call.spawned and not call.failure
        if is_passed_check and shared and await run_in_thread(shared.is_output_modified_concurrently):
            # The pass may depend on output that the user has since built from other sources.
            await run_in_thread(self._release_checkout)
            call = await self._run_in_checkout(rendered, clean_build=True)
        return call

    async def _run_in_checkout(self, rendered: RenderedAttempt, clean_build: bool) -> CallResult:
        worker_context, request, node = self.worker_context, self.request, self.node
        caller = load_caller_environment(worker_context.state_directory, request.environment)
        check_secrets(worker_context, node, caller.variables)
        backend = self.backend = await worker_context.select_backend()

        def acquire_checkout() -> None:
            self.checkout = worker_context.checkouts.acquire(
                request.tree if node.access != "none" else None,
                workspace=get_local_workspace(worker_context, request.place),
                options=build_share_options(
                    worker_context, request, node, rendered, caller, backend, clean_build
                ),
                repository=request.place.workspace,
            )

        await run_with_retries(acquire_checkout)
        assert self.checkout
        create_process_spec = partial(
            build_process_spec,
            worker_context,
            request,
            node,
            self.checkout,
            caller,
            rendered.env,
            self.limits,
            backend,
        )
        process_spec = create_process_spec()
        if process_spec.log and request.earlier_log:
            download = partial(download_log, process_spec.log, worker_context.store, request.earlier_log)
            await run_with_retries(download)
        if rendered.command:
            self.command = format_command(rendered.command, rendered.env, list_secret_values(process_spec))
        if request.cacheable:
            cached_pass = await run_in_thread(partial(self._load_cached_pass, rendered, process_spec))
            if cached_pass:
                return cached_pass
        self.has_started = True
        if self.checkout.needs_setup:
            await run_setup(worker_context.runner, self.checkout, process_spec, request)
            process_spec = create_process_spec()
        install_failure = await install_dependencies(worker_context.runner, self.checkout, process_spec)
        if rendered.engine_request:  # An agent must be able to repair the manifest.
            return await call_engine(self.runner, rendered.engine_request, process_spec)
        if install_failure:
            return CallResult(failure=install_failure)
        assert rendered.command
        call = await run_command(
            self.runner, process_spec, rendered.command, parse_json=node.result_schema is not None
        )
        if call.failure and call.failure.code == "EXIT":
            output = f"{call.result['stdout']}\n{call.result['stderr']}"
            self.denied_paths = find_denied_paths(output, process_spec)
        self.may_cache_output = not clean_build and self._is_trusted_check(call)
        return mark_start_failure(call, rendered) if node.baseline else call

    def _is_trusted_check(self, call: CallResult) -> bool:
        """Return whether the command exited by itself, independent of other nodes' edits and results."""
        request, scope = self.request, self.request.scope
        is_complete = call.spawned and (not call.failure or call.failure.code == "EXIT")
        is_independent = not (request.tree.change or scope.nodes or scope.complaints) and scope.item is None
        return is_complete and is_independent and self.node.access == "read" and not self.runner.was_cancelled

    def _load_cached_pass(self, rendered: RenderedAttempt, process_spec: ProcessSpec) -> CallResult | None:
        assert self.checkout
        shared_files_digest = self.checkout.shared.compute_digest() if self.checkout.shared else ""
        key = compute_cache_key(
            self.request, rendered, process_spec, self.worker_context.config.read(), shared_files_digest
        )
        self.cache_entry = BaselineCacheEntry(self.worker_context.state_directory, key)
        return self.cache_entry.load(process_spec.log)

    def _finalize_cancelled_call(self, call: CallResult, decision: dict[str, Any]) -> Finished | Stopped:
        failure = Failure(code="CANCELLED", message="it was stopped")
        result = None if self.node.agent else call.result
        call = call.model_copy(update={"failure": failure, "transport_failure": None, "result": result})
        try:
            return self._finalize_call(call, decision)
        except SealrunError:  # A cancelled attempt does not retry during a store outage.
            return Stopped(CallReport(call=call.model_copy(update={"result": None, "parts": ()})))

    def _finalize_call(self, call: CallResult, decision: dict[str, Any]) -> Finished | Stopped:
        offload, inline_limit = self.worker_context.store.offload, self.request.scope.inline_limit
        checkout = self.checkout
        inspection = self._inspect_checkout() if checkout and call.spawned else Inspection(None, [], None)
        if checkout and self.may_cache_output and not inspection.violation:
            checkout.cache_check_output()
        ignored_new_files = checkout.list_unrecognised_paths(inspection.ignored_paths) if checkout else []
        failure, result = call.failure, call.result
        if inspection.violation and not (failure and failure.code == "CANCELLED"):
            failure = inspection.violation
        try:
            failure = failure or self._validate_result(call, inspection)
        except SealrunError as error:
            failure, result = error.failure, None
        if self.cache_entry and not failure and not call.cached:
            self.cache_entry.save(call)
        report = CallReport(
            call=call.model_copy(update={"failure": failure, "result": None, "parts": ()}),
            result=offload(None if inspection.violation and self.node.agent else result, inline_limit),
            parts=offload([part.model_dump() for part in call.parts], inline_limit),
            changed=offload(inspection.paths, inline_limit),
            tree=inspection.tree if not failure and inspection.tree != self.request.tree else None,
            decision=decision,
            command=self.command,
            sandbox=self.backend if call.spawned or call.cached else None,
            denied_access=tuple(self.denied_paths[:MAX_RECORDED_PATHS]),
            ignored_new_files=tuple(ignored_new_files[:MAX_RECORDED_PATHS]),
            unshared_paths=tuple(checkout.list_unshared_paths()[:MAX_RECORDED_PATHS] if checkout else ()),
            dropped_files=tuple(inspection.dropped_files[:MAX_RECORDED_PATHS]),
            log=self._upload_log() if call.spawned or call.cached else None,
        )
        self.final_outcome = Stopped(report) if self.runner.was_cancelled else Finished(report)
        self._release_checkout()
        return self.final_outcome

    def _inspect_checkout(self) -> Inspection:
        assert self.checkout
        node, lane = self.node, self.request.lane
        try:
            return self.checkout.inspect(
                node.access,
                writes=node.writes,
                max_files=node.max_files,
                excluded_globs=load_engine(lane.engine).droppings if lane else (),
            )
        except SealrunError as error:
            if error.code == "TRANSIENT":
                raise
            return Inspection(None, [], error.failure)

    def _validate_result(self, call: CallResult, inspection: Inspection) -> Failure | None:
        """Return the `require` failure, if any. Raise for a schema or allowance violation.

        The caller retains the result as evidence in the first case, and discards it in the second.
        """
        node, usage = self.node, call.usage
        if node.result_schema is not None and not node.agent:
            check_schema(call.result, node.result_schema)
        if node.allowance and node.allowance.mode == "hard" and isinstance(usage, ReportedUsage):
            used_tokens = usage.input_tokens + usage.output_tokens
            if used_tokens > node.allowance.tokens:
                raise SealrunError(
                    "BUDGET", f"{used_tokens:,} tokens exceed the hard allowance of {node.allowance.tokens:,}"
                )
        if node.require is not None and self.request.scope.change and inspection.tree:
            self.template_context["change"] = summarize_change(self.worker_context, inspection.tree)
        return check_requirement(node, self.template_context, call.result)

    def _upload_log(self) -> str | None:
        """On a cluster, copy the log to the store for readers on other hosts, and return its reference."""
        if self.worker_context.is_single_worker:
            return None
        log_path = get_log_path(self.worker_context.state_directory, self.request.place.id)
        return upload_log(log_path, self.worker_context.store)

    def _release_checkout(self) -> None:
        checkout, self.checkout = self.checkout, None
        if checkout:
            checkout.release()
