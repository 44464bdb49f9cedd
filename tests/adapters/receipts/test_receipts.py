import random
import shutil
import zipfile

import pytest

from sealrun.adapters.receipts.export import export_receipt
from sealrun.adapters.receipts.verification import verify_receipt
from sealrun.contracts.approval import Destination, Evidence
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.change import Tree
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError
from support.apply_harness import EMPTY_DIGEST, commit_all, make_decision, run_git, write_files

EDITS = {"a.txt": b"A\n", "b.txt": None, "run.sh": (b"x", 0o755)}


def write_receipt(harness, *approvals):
    output_path = harness.directory.parent / "receipt.zip"
    export_receipt(harness.store, {"run": "r1"}, approvals, output_path)
    return output_path


def apply_and_get_approval(harness, edits=EDITS, **fields):
    digest = harness.propose(edits, **fields)
    return digest, [make_decision(digest, actor="reviewer")], harness.apply(digest)


def get_failed_check_names(receipt, directory):
    verification = verify_receipt(receipt, directory)
    assert verification.ok == (not verification.findings)
    return [finding.name for finding in verification.findings]


def test_receipt_verifies_moved_directory_without_store(apply_harness, tmp_path):
    output = apply_harness.store.offload("passed " * 100_000)
    record = AttemptRecord(id="1", status="completed", result=output, tree=Tree(snapshot=EMPTY_DIGEST).id)
    receipt = write_receipt(
        apply_harness,
        apply_and_get_approval(apply_harness, proof=[Evidence(node="test", kind="run", record=record)]),
    )
    shutil.rmtree(apply_harness.store.root)
    shutil.rmtree(apply_harness.state_directory.root)
    verification = verify_receipt(receipt, apply_harness.directory.rename(tmp_path / "elsewhere"))
    assert verification.ok
    assert verification.checked[1:] == (
        "test ran on the approved tree: completed",
        "approve: by reviewer, unsigned",
    )
    assert f"objects/{output['$ref'][7:]}" in zipfile.ZipFile(receipt).namelist()
    assert receipt.stat().st_mode & 0o077 == 0


def test_verification_reports_each_modified_file(apply_harness):
    receipt = write_receipt(apply_harness, apply_and_get_approval(apply_harness))
    write_files(
        apply_harness.directory, {"a.txt": b"X\n", "b.txt": b"b\n", "run.sh": b"x", "c.txt": b"unrelated"}
    )
    assert get_failed_check_names(receipt, apply_harness.directory) == ["a.txt", "b.txt", "run.sh"]


def test_verification_uses_latest_apply_and_ignores_denied_rounds(apply_harness):
    denied = apply_harness.propose({"c.txt": b"no"})
    approvals = [
        (denied, [make_decision(denied, decision="deny")], None),
        apply_and_get_approval(apply_harness, round=2),
    ]
    latest = apply_and_get_approval(apply_harness, {"a.txt": b"AA"}, node="ok2")
    receipt = write_receipt(apply_harness, *approvals, latest)
    assert get_failed_check_names(receipt, apply_harness.directory) == []
    receipt = write_receipt(apply_harness, approvals[0])
    assert get_failed_check_names(receipt, apply_harness.directory) == ["receipt"]


def test_verification_detects_missing_approval_and_wrong_result(apply_harness):
    digest, decisions, applied = apply_and_get_approval(apply_harness)
    receipt = write_receipt(apply_harness, (digest, [], applied))
    assert get_failed_check_names(receipt, apply_harness.directory) == [digest]
    partial = applied.model_copy(update={"targets": applied.targets[1:]})
    receipt = write_receipt(apply_harness, (digest, decisions, partial))
    assert get_failed_check_names(receipt, apply_harness.directory) == ["a.txt"]


def test_verification_checks_branch_commit(apply_harness):
    commit_all(apply_harness.directory)
    digest, decisions, applied = apply_and_get_approval(apply_harness, branch=Destination(branch="fix"))
    receipt = write_receipt(apply_harness, (digest, decisions, applied))
    assert get_failed_check_names(receipt, apply_harness.directory) == []
    run_git(apply_harness.directory, "switch", "fix")
    write_files(apply_harness.directory, {"a.txt": b"X\n", "c.txt": b"unapproved"})
    run_git(apply_harness.directory, "commit", "-a", "--amend", "--no-edit")
    assert get_failed_check_names(receipt, apply_harness.directory) == ["fix"]
    forged = applied.model_copy(
        update={"commit": run_git(apply_harness.directory, "rev-parse", "fix").decode().strip()}
    )
    receipt = write_receipt(apply_harness, (digest, decisions, forged))
    assert get_failed_check_names(receipt, apply_harness.directory) == ["a.txt", "c.txt"]


@pytest.mark.parametrize("replacement", [b"{}", None])
@pytest.mark.parametrize("part", ["index", "subject", "file"])
def test_modified_or_missing_member_raises_error_with_its_name(apply_harness, tmp_path, part, replacement):
    approval = apply_and_get_approval(apply_harness)
    digests = {"subject": approval[0], "file": digest_bytes(b"A\n")}
    name = f"objects/{digests[part][7:]}" if part in digests else "receipt.json"
    with (
        zipfile.ZipFile(write_receipt(apply_harness, approval)) as original,
        zipfile.ZipFile(tmp_path / "bad", "w") as corrupted,
    ):
        for member_name in original.namelist():
            if member_name != name or replacement:
                corrupted.writestr(
                    member_name, replacement if member_name == name else original.read(member_name)
                )
    with pytest.raises(SealrunError, match=f"damaged.*{name}"):
        verify_receipt(tmp_path / "bad", apply_harness.directory)


def test_random_corruption_raises_bad_input_or_has_no_effect(apply_harness):
    receipt = write_receipt(apply_harness, apply_and_get_approval(apply_harness))
    rng, error_count = random.Random(1), 0
    original, expected = receipt.read_bytes(), verify_receipt(receipt, apply_harness.directory)
    for _ in range(300):
        offset = rng.randrange(len(original))
        receipt.write_bytes(
            original[:offset] + rng.randbytes(1) + (original[offset + 1 :] if rng.random() < 0.9 else b"")
        )
        try:
            assert verify_receipt(receipt, apply_harness.directory) == expected
        except SealrunError as error:
            assert error.code == "BAD_INPUT"
            error_count += 1
    assert error_count > 150
