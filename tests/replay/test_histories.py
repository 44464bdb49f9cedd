"""Recorded histories replay under today's workflow code, and the released ones never change."""

import gzip
import hashlib
import subprocess
import sys
from pathlib import Path

import pytest
from temporalio.api.history.v1 import History
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner
from temporalio.workflow import NondeterminismError

from sealrun.hosts.temporal.payloads import LenientPayloadConverter
from sealrun.worker import WORKFLOWS
from support.releases import RELEASED_COMMITS

HISTORY_DIRECTORY = Path(__file__).with_name("histories")
HISTORY_PATHS = sorted(HISTORY_DIRECTORY.glob("*/*.pb.gz"))


def load_history(path):
    return History.FromString(gzip.decompress(path.read_bytes()))


async def replay_history(history):
    started = history.events[0].workflow_execution_started_event_attributes
    replayer = Replayer(
        workflows=WORKFLOWS,
        namespace="default",
        data_converter=DataConverter(payload_converter_class=LenientPayloadConverter),
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    return await replayer.replay_workflow(WorkflowHistory(started.workflow_id, history.events))


@pytest.mark.parametrize("path", HISTORY_PATHS, ids=lambda path: f"{path.parent.name}/{path.name}")
async def test_recorded_history_replays(path):
    assert (await replay_history(load_history(path))).replay_failure is None


async def test_modified_history_raises_nondeterminism_error():
    history = load_history(next(path for path in HISTORY_PATHS if path.name.startswith("main_job")))
    scheduled = [event.activity_task_scheduled_event_attributes for event in history.events]
    next(s for s in scheduled if s.activity_type.name == "propose").activity_type.name = "apply"

    with pytest.raises(NondeterminismError):
        await replay_history(history)


@pytest.mark.parametrize("version", RELEASED_COMMITS)
def test_released_histories_are_unchanged(version):
    checksum_lines = (
        Path(__file__).with_name("checksums").joinpath(f"{version}.sha256").read_text().splitlines()
    )
    expected = {name: digest for digest, name in map(str.split, checksum_lines)}

    actual = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in (HISTORY_DIRECTORY / str(version)).iterdir()
    }

    assert actual == expected


def test_recorder_refuses_directory_with_histories(tmp_path):
    (existing_path := tmp_path / "main_job-0.pb.gz").write_bytes(b"recorded")
    command = [sys.executable, Path(__file__).with_name("record.py"), tmp_path, "main_job"]

    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr == f"{tmp_path} already has histories: record into a new directory\n"
    assert (list(tmp_path.iterdir()), existing_path.read_bytes()) == ([existing_path], b"recorded")
