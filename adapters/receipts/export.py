"""Export a run's receipt: a ZIP of `receipt.json` and, under `objects/`, its objects named by SHA-256."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from sealrun.adapters.apply.subjects import load_subject
from sealrun.adapters.filesystem.atomic_write import open_atomic
from sealrun.adapters.receipts.receipt_file import (
    INDEX_NAME,
    Approval,
    Receipt,
    get_member_name,
    get_required_digests,
    iter_references,
)
from sealrun.adapters.stores.base import Store
from sealrun.contracts.approval import ApplyResult, RecordedDecision
from sealrun.contracts.failures import SealrunError


def export_receipt(
    store: Store,
    report: dict[str, Any],
    approvals: Sequence[tuple[str, Sequence[RecordedDecision], ApplyResult | None]],
    output_path: Path,
) -> None:
    """Write the receipt with mode 0600, since it contains source code. `approvals` must be in run order."""
    entries = tuple(
        Approval(digest=digest, decisions=tuple(decisions), applied=applied)
        for digest, decisions, applied in approvals
    )
    receipt = Receipt(format=1, report=report, approvals=entries)
    try:
        with open_atomic(output_path) as file:
            _write_archive(store, receipt, file)
    except OSError as error:
        raise SealrunError(
            "BAD_INPUT", f"cannot write the receipt to {output_path}: {error.strerror}"
        ) from None


def _write_archive(store: Store, receipt: Receipt, output: BinaryIO) -> None:
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(INDEX_NAME, receipt.model_dump_json(indent=1))
        for digest in sorted(set(_iter_object_digests(store, receipt))):
            with archive.open(get_member_name(digest), "w", force_zip64=True) as file:
                file.writelines(store.iter_chunks(digest))


def _iter_object_digests(store: Store, receipt: Receipt) -> Iterator[str]:
    yield from iter_references(receipt.report)
    for approval in receipt.approvals:
        yield approval.digest
        yield from get_required_digests(load_subject(store, approval.digest))
