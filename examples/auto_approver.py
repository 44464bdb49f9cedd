"""Approve small, tested documentation changes, and leave all other changes for manual review.

    uv run examples/auto_approver.py RUN...

With no RUN, it reviews every waiting run.
"""

import sys

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.run.proof import list_subject_checks
from sealrun.hosts.blocking import BlockingClient
from sealrun.hosts.changes import Change

MAX_FILES = 5
REGULAR_FILE_MODE = "100644"


def find_manual_review_reason(change: Change) -> str | None:
    """Return why `change` needs manual review, or None. It is loaded by the digest that would be approved."""
    assert change.subject
    if not 0 < len(change.files) <= MAX_FILES:
        return f"it changes {len(change.files)} files"
    for file in change.files:
        if not (file.path.startswith("docs/") and file.path.endswith(".md")):
            return f"{file.path!r} is not a page under docs/"
        if file.after is None or file.after_mode != (file.before_mode or REGULAR_FILE_MODE):
            return f"{file.path!r} is deleted, or its mode changes"
    checks = list_subject_checks(change.subject)
    if not checks or any(check.status != "completed" for check in checks):
        return "its checks have not all passed on the files to approve"
    return None


def review_run(client: BlockingClient, run: str) -> None:
    for request in client.report(run).waiting:
        if request.kind != "approval":
            continue
        if reason := find_manual_review_reason(client.change(run, request.digest)):
            print(f"{run}: needs manual review, because {reason}")
        else:
            client.decide(
                run, request.digest, "approve", actor="auto-approver", note="a small, tested docs change"
            )
            print(f"{run}: approved")


if __name__ == "__main__":
    with BlockingClient() as client:
        for run in sys.argv[1:] or [summary.run for summary in client.runs(only_waiting=True, limit=1000)]:
            try:
                review_run(client, run)
            except SealrunError as error:  # For example, another approver decided first.
                print(f"{run}: {error}", file=sys.stderr)
