"""The minimal command that runs a baseline workflow: `start_baseline.py ADDRESS LENGTH WIDTH`."""

import asyncio
import sys
import uuid

from temporalio.client import Client


async def main(address: str, *dimensions: str) -> None:
    client = await Client.connect(address)
    await client.execute_workflow(
        "BaselineWorkflow", args=list(map(int, dimensions)), id=str(uuid.uuid4()), task_queue="baseline"
    )


asyncio.run(main(*sys.argv[1:]))
