"""The memo of a run or a schedule: the fields that a list shows without querying a worker."""

from typing import Any

from temporalio.client import WorkflowExecution

from sealrun.contracts.wire import MEMO_KEY


def build_memo(name: str, workspace: str, **fields: str) -> dict[str, Any]:
    return {MEMO_KEY: {"name": name, "workspace": workspace, **fields}}


async def read_memo(execution: WorkflowExecution) -> dict[str, Any]:
    """Return the memo's fields, or none if the memo is absent or cannot be decoded."""
    memo = await execution.memo_value(MEMO_KEY, {})
    return memo if isinstance(memo, dict) else {}


def list_memo_waits(memo: dict[str, Any]) -> list[tuple[str, str]]:
    """Return `(node, kind)` for each wait in `memo`. A newer worker may append more items to a wait."""
    return [(node, kind) for node, kind, *_ in memo.get("waiting", ())]
