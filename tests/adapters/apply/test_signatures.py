import shutil
import subprocess

import pytest

from sealrun.adapters.apply.signatures import find_signer, sign_decision
from sealrun.adapters.receipts.export import export_receipt
from sealrun.adapters.receipts.verification import verify_receipt
from sealrun.contracts.approval import Decision
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError
from support.apply_harness import assert_applied, make_decision

pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs OpenSSH")
DECISION = Decision(digest=digest_bytes(b"x"), decision="approve", note="fine")
APPROVER_NAMES = ["first", "second *, reviewer"]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    for name, kind in zip([*APPROVER_NAMES, "unlisted"], ["ed25519", "ecdsa", "ed25519"], strict=True):
        subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", directory / name], check=True)
    return directory


@pytest.fixture
def approvers(keys):
    return {name: (keys / f"{name}.pub").read_text() for name in APPROVER_NAMES}


def add_signature(key, decision):
    return decision.model_copy(update={"signature": sign_decision(key, decision)})


@pytest.mark.parametrize("name", [*APPROVER_NAMES, "unlisted"])
def test_find_signer_identifies_approver_by_key(keys, approvers, name):
    assert find_signer(add_signature(keys / name, DECISION), approvers) == (
        name if name in APPROVER_NAMES else None
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"digest": digest_bytes(b"y")},
        {"decision": "deny"},
        {"note": "other"},
        {"answer": 1},
        {"signature": None},
        {"signature": "not a signature \ud800"},
    ],
)
def test_signature_covers_all_decision_fields(keys, approvers, overrides):
    assert (
        find_signer(add_signature(keys / "first", DECISION).model_copy(update=overrides), approvers) is None
    )


@pytest.mark.parametrize(("namespace", "signer"), [("sealrun", "first"), ("git", None)])
def test_ssh_keygen_signature_is_accepted_only_in_sealrun_namespace(keys, approvers, namespace, signer):
    script = """printf 'approve %s\\n%s' "$1" fine | ssh-keygen -Y sign -n "$2" -f "$3" """
    command = ["sh", "-c", script, "sh", DECISION.digest, namespace, keys / "first"]
    signature = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert find_signer(DECISION.model_copy(update={"signature": signature}), approvers) == signer


def test_sign_decision_reports_missing_key(tmp_path):
    with pytest.raises(SealrunError, match="cannot sign with"):
        sign_decision(tmp_path / "none", DECISION)


def test_quorum_counts_distinct_keys_and_receipt_lists_them(apply_harness, keys, approvers, tmp_path):
    digest = apply_harness.propose({"a.txt": b"A\n"}, approvers=approvers, quorum=2)
    first, second, unlisted = (
        add_signature(keys / name, make_decision(digest)) for name in [*APPROVER_NAMES, "unlisted"]
    )
    renamed = first.model_copy(update={"actor": APPROVER_NAMES[1], "signer": APPROVER_NAMES[1]})
    assert apply_harness.apply(digest, decisions=[first, renamed, unlisted]).failure.code == "DENIED"
    applied = apply_harness.apply(digest, decisions=[first, second])
    assert_applied(applied)

    export_receipt(apply_harness.store, {}, [(digest, [first, second], applied)], tmp_path / "good")
    verification = verify_receipt(tmp_path / "good", apply_harness.directory)
    assert verification.ok and approvers["first"].split()[1] in " ".join(verification.checked)
    export_receipt(apply_harness.store, {}, [(digest, [first, renamed], applied)], tmp_path / "forged")
    failed_checks = verify_receipt(tmp_path / "forged", apply_harness.directory).findings
    assert [check.name for check in failed_checks] == [digest]
