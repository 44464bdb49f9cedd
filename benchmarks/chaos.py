"""Chaos test: run graphs on three workers while killing the workers, the Temporal server and the S3 server.

    python benchmarks/chaos.py [--runs 200] [--seed 1] [--short]

The seed determines each run's parameters and decisions, and the order and duration of the faults. Violations
are detected externally: from the process table, inotify, and the attempts' launch logs. Linux only; requires
`weed`.
"""

import argparse
import asyncio
import contextlib
import os
import random
import secrets
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import Report
from sealrun.hosts.client import Client
from support.cluster import Cluster
from support.s3 import S3Server
from support.write_watcher import WriteWatcher

WORKERS = ("east", "west", "north")
FAULTS = ("kill a worker", "stop the server", "kill a worker", "stop S3", "kill a writer")
MAX_CONCURRENT_RUNS, RUN_TIMEOUT_SECONDS, FILES_PER_RUN = 20, 600, 3
# Logs the launch, starts a background process in a new session, and sleeps.
ATTEMPT_SCRIPT_TEMPLATE = (
    "echo $$ >> {log_directory}/$OBVERSA_RUN_ID.{node}; "
    'setsid sleep 900 >/dev/null 2>&1 & sleep "$SLEEP_SECONDS"'
)


@dataclass
class RunPlan:
    run: str
    owner: str
    retry_safe: bool
    attempt_seconds: float
    approval_decision: str
    interruption_decision: str
    approved_at: float | None = None
    approved_reruns: dict[str, set[str]] = field(default_factory=lambda: {"edit": set(), "test": set()})
    report: Report | None = None

    @property
    def files(self) -> list[str]:
        return [f"{self.run}.{index}" for index in range(FILES_PER_RUN)]


class ChaosTest:
    def __init__(
        self, work_directory: Path, cluster: Cluster, s3: S3Server, seed: int, run_count: int, short: bool
    ) -> None:
        self.work_directory, self.cluster, self.s3, self.short = work_directory, cluster, s3, short
        self.random, self.prefix = random.Random(seed), f"chaos-{secrets.token_hex(3)}-"
        self.plans = [self._create_plan(index) for index in range(run_count)]
        self.launch_log_directory = work_directory / "launches"
        self.workspaces = {name: work_directory / "workspaces" / name for name in WORKERS}
        for directory in (self.launch_log_directory, *self.workspaces.values()):
            directory.mkdir(parents=True)
        self.write_watcher = WriteWatcher(self.workspaces.values())
        self.workers: dict[str, psutil.Process] = {}
        self.orphans: list[psutil.Process] = []
        self.fault_counts: Counter[str] = Counter()
        self.start_permits = asyncio.Semaphore(0)
        self.started_count = 0

    def _create_plan(self, index: int) -> RunPlan:
        rng = self.random
        return RunPlan(
            run=f"{self.prefix}{index}",
            owner=rng.choice(WORKERS),
            retry_safe=rng.random() < 0.5,
            attempt_seconds=round(rng.uniform(0.1, 4), 1),
            approval_decision=rng.choices(["approve", "deny", "ignore"], [8, 1, 1])[0],
            interruption_decision=rng.choices(["approve", "deny", "ignore"], [2, 1, 1])[0],
        )

    async def run(self) -> None:
        edit = ATTEMPT_SCRIPT_TEMPLATE.format(log_directory=self.launch_log_directory, node="edit")
        edit += "".join(
            f"; echo $OBVERSA_RUN_ID >> $OBVERSA_RUN_ID.{index}" for index in range(FILES_PER_RUN)
        )
        for name in WORKERS[:2]:
            write_scripted_cli(self.cluster.get_bin_directory(name) / "claude", [{"shell": edit}])
        for name in WORKERS:
            await self._start_worker(name)
        client, concurrency_limit = await self.cluster.connect(), asyncio.Semaphore(MAX_CONCURRENT_RUNS)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._inject_faults())
            for plan in self.plans:
                group.create_task(self._drive_run(client, plan, concurrency_limit))

    async def _start_worker(self, name: str) -> None:
        config = {"slots": 8} | ({"heartbeat_timeout": 12} if self.short else {})
        process = await asyncio.to_thread(
            self.cluster.start_worker, name, "--workspace", self.workspaces[name], **config
        )
        self.workers[name] = psutil.Process(process.pid)

    async def _inject_faults(self) -> None:
        """Start a batch of runs before each fault, so that faults hit active runs at any throughput."""
        fault_count = len(FAULTS) * max(1, len(self.plans) // 40)
        for index in range(fault_count):
            batch_size = len(self.plans) * (index + 1) // fault_count - self.started_count
            target_count = self.started_count + batch_size
            for _ in range(batch_size):
                self.start_permits.release()
            while self.started_count < target_count:
                await asyncio.sleep(0.1)
            await self._inject_fault(FAULTS[index % len(FAULTS)])

    async def _inject_fault(self, fault: str) -> None:
        worker_name, delay_seconds = self.random.choice(WORKERS), self.random.uniform(0.5, 3)
        outage_seconds = self.random.uniform(1, 4 if self.short else 20)
        if fault == "kill a writer":
            worker_name = await self._kill_next_writer() or worker_name
        else:
            await asyncio.sleep(delay_seconds)
        self.fault_counts[fault] += 1
        if fault == "stop the server":
            self.cluster.stop_server()
            await asyncio.sleep(outage_seconds)
            await asyncio.to_thread(self.cluster.start_server)
        elif fault == "stop S3":
            self.s3.stop()
            await asyncio.sleep(outage_seconds)
            await asyncio.to_thread(self.s3.start)
        else:
            with contextlib.suppress(psutil.NoSuchProcess):  # "kill a writer" has already killed it.
                self.orphans += self.workers[worker_name].children(recursive=True)
                self.workers[worker_name].kill()
            await asyncio.sleep(outage_seconds / 4)
            await self._start_worker(worker_name)
        print(
            f"{time.strftime('%X')} {fault}; {self.started_count} runs started", file=sys.stderr, flush=True
        )

    async def _kill_next_writer(self) -> str | None:
        """Kill the next worker that writes to a workspace, which happens mid-apply. Return its name."""

        def kill_writer(path: Path) -> None:
            self.workers[path.parent.name].kill()

        descendants = {name: worker.children(recursive=True) for name, worker in self.workers.items()}
        written_path = await asyncio.to_thread(self.write_watcher.call_on_next_write, kill_writer, 60)
        if written_path:
            self.orphans += descendants[written_path.parent.name]
        return written_path.parent.name if written_path else None

    def _build_graph(self, plan: RunPlan) -> dict[str, object]:
        common_options = {
            "writable": [str(self.launch_log_directory)],
            "env": {"SLEEP_SECONDS": str(plan.attempt_seconds)},
            "retry_safe": plan.retry_safe,
        }
        check = (
            ATTEMPT_SCRIPT_TEMPLATE.format(log_directory=self.launch_log_directory, node="test")
            + f'; [ "$(cat {plan.files[0]})" = {plan.run} ]'
        )
        nodes = {
            "edit": {"agent": {"engine": "claude", "prompt": "Work."}, "access": "write", **common_options},
            "test": {"needs": ["edit"], "run": check, **common_options},
            "approve": {"needs": ["test"], "approve": {}},
            "apply": {"needs": ["approve"], "apply": {}},
        }
        return {"nodes": nodes}

    async def _drive_run(self, client: Client, plan: RunPlan, concurrency_limit: asyncio.Semaphore) -> None:
        async with concurrency_limit:
            await self.start_permits.acquire()
            self.started_count += 1
            deadline, is_started = time.monotonic() + RUN_TIMEOUT_SECONDS, False
            while time.monotonic() < deadline:
                try:
                    if not is_started:
                        await client.start(
                            self._build_graph(plan), workspace=self.workspaces[plan.owner], run=plan.run
                        )
                        is_started = True
                    plan.report = await client.report(plan.run)
                    if plan.report.ended or (
                        plan.report.waiting and not await self._send_decision(client, plan)
                    ):
                        return
                except SealrunError as error:
                    is_started |= "is taken" in error.message  # The start succeeded, but its reply was lost.
                await asyncio.sleep(1)

    async def _send_decision(self, client: Client, plan: RunPlan) -> bool:
        assert plan.report
        wait = plan.report.waiting[0]
        decisions_by_kind = {"approval": plan.approval_decision, "interrupted": plan.interruption_decision}
        decision = decisions_by_kind.get(wait.kind, "ignore")
        if decision == "ignore":
            return False
        if decision == "approve" and wait.kind == "approval":
            plan.approved_at = plan.approved_at or time.monotonic()
        elif decision == "approve":
            plan.approved_reruns[wait.node].add(wait.digest)
        await client.decide(plan.run, wait.digest, "approve" if decision == "approve" else "deny")
        return True

    def find_violations(self) -> dict[str, list[str]]:
        """Return the instances of each kind of violation."""
        written = {
            p: timestamps
            for p, timestamps in self.write_watcher.close().items()
            if p.name.startswith(self.prefix)
        }
        return {
            "surviving processes": self._find_surviving_processes(),
            "files with unapproved bytes": self._find_unapproved_files(written),
            "double writes": [str(path) for path, write_times in written.items() if len(write_times) > 1],
            "repeats of an attempt that is not retry-safe": [
                f"{plan.run} {node}"
                for plan in self.plans
                for node, approved_digests in plan.approved_reruns.items()
                if not plan.retry_safe and self._count_launches(plan, node) > 1 + len(approved_digests)
            ],
            "runs with an unexpected outcome": [
                f"{plan.run}: {plan.report and plan.report.model_dump_json(exclude={'nodes'})}"
                for plan in self.plans
                if not self._has_expected_outcome(plan)
            ],
        }

    def _find_surviving_processes(self) -> list[str]:
        survivors = [p for p in self.orphans if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("OBVERSA_RUN_ID", "").startswith(self.prefix):
                survivors.append(process)
        return list(map(str, survivors))

    def _find_unapproved_files(self, written: dict[Path, list[float]]) -> list[str]:
        """Return the workspace files that were ever written before an approval, or have unapproved bytes."""
        approved = {
            self.workspaces[p.owner] / name: p for p in self.plans if p.approved_at for name in p.files
        }
        present = {path for workspace in self.workspaces.values() for path in workspace.rglob("*")}

        def is_approved(path: Path) -> bool:
            plan = approved.get(path)
            if not plan or not plan.approved_at or min(written.get(path, [0])) < plan.approved_at:
                return False
            return path.exists() and path.read_text() == plan.run + "\n"

        return [str(path) for path in present | set(written) if not is_approved(path)]

    def _count_launches(self, plan: RunPlan, node: str) -> int:
        launch_log = self.launch_log_directory / f"{plan.run}.{node}"
        return len(launch_log.read_text().split()) if launch_log.exists() else 0

    def _has_expected_outcome(self, plan: RunPlan) -> bool:
        files_exist = [(self.workspaces[plan.owner] / name).exists() for name in plan.files]
        may_be_interrupted = not plan.retry_safe
        match describe_outcome(plan):
            case "completed":
                return all(files_exist) and self._count_launches(plan, "test") > 0
            case "waiting: approval":
                return plan.approval_decision == "ignore"
            case "failed: DENIED":
                return plan.approval_decision == "deny"
            case "waiting: interrupted":
                return may_be_interrupted and plan.interruption_decision == "ignore"
            case "failed: INTERRUPTED":
                return may_be_interrupted and plan.interruption_decision == "deny"
        return False


def describe_outcome(plan: RunPlan) -> str:
    report = plan.report
    if report is None:
        return "no report"
    reason = report.failure.code if report.failure else report.waiting[0].kind if report.waiting else None
    return f"{report.status}: {reason}" if reason else report.status


def main() -> int:
    parser = argparse.ArgumentParser(description="Inject faults into a cluster, and count safety violations.")
    parser.add_argument("--runs", type=int, help="default: 200, or 20 with --short")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="brief outages and a 12 s heartbeat timeout")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="work in this new directory, and keep the logs"
    )
    options = parser.parse_args()
    run_count, started_at = options.runs or (20 if options.short else 200), time.monotonic()
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    with contextlib.ExitStack() as exit_stack:
        work_directory = Path(
            options.keep or exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="chaos"))
        ).resolve()
        s3 = exit_stack.enter_context(S3Server(work_directory / "s3"))
        cluster = exit_stack.enter_context(
            Cluster(work_directory, untuned=True, encrypted=True, settings=s3.env)
        )
        chaos = ChaosTest(work_directory, cluster, s3, options.seed, run_count, options.short)
        asyncio.run(chaos.run())
        violations = chaos.find_violations()
        launch_count = sum(
            len(launch_log.read_text().split()) for launch_log in chaos.launch_log_directory.iterdir()
        )
    print(f"{run_count} runs, seed {options.seed}, {time.monotonic() - started_at:.0f} s")
    print("faults:", dict(chaos.fault_counts))
    print("outcomes:", dict(Counter(map(describe_outcome, chaos.plans))))
    print("attempts launched:", launch_count)
    for kind, instances in violations.items():
        print(f"{len(instances)} {kind}", *instances[:10], sep="\n    ")
    return 1 if any(violations.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
