"""Local activities, which run in the worker that executes the workflow task."""

import contextlib

from sealrun.activities.base import Activities, define_activity
from sealrun.adapters.environments import delete_environment
from sealrun.contracts.config import Config
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.run.activity_messages import WorkerSettings
from sealrun.contracts.run.activity_types import DELETE_ENVIRONMENT, GET_SETTINGS, YIELD_CONTROL


class LocalActivities(Activities):
    @define_activity(GET_SETTINGS)
    async def get_settings(self) -> WorkerSettings:
        try:
            config = self.worker_context.config.read()
        except SealrunError:
            config = Config()  # The run's first attempt reports the configuration error.
        return WorkerSettings(
            alone=self.worker_context.is_single_worker,
            heartbeat_timeout=config.heartbeat_timeout,
            notifies=bool(config.notify),
        )

    @define_activity(YIELD_CONTROL)
    async def yield_control(self) -> None:
        """Do nothing. Awaiting this no-op suspends workflow code before Temporal reports a deadlock."""

    @define_activity(DELETE_ENVIRONMENT)
    async def delete_environment(self, name: str) -> None:
        with contextlib.suppress(SealrunError):
            delete_environment(self.worker_context.state_directory, name)
