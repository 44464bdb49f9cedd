"""Sign and verify decisions with SSH keys, using `ssh-keygen -Y`."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from sealrun.contracts.approval import Decision
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import SealrunError

NAMESPACE = "sealrun"


def build_signed_message(decision: Decision) -> bytes:
    """Return `DECISION DIGEST`, a newline and the note. An answer ends the first line, as canonical JSON."""
    answer = b"" if decision.answer is None else b" " + encode_canonical(decision.answer)
    note = (decision.note or "").encode(errors="surrogatepass")
    return f"{decision.decision} {decision.digest}".encode() + answer + b"\n" + note


def sign_decision(key: Path, decision: Decision) -> str:
    """Return the signature. `key` is a private key, or a public key whose private key is in ssh-agent."""
    result = _run_ssh_keygen(["sign", "-n", NAMESPACE, "-f", str(key)], build_signed_message(decision))
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip()
        raise SealrunError("BAD_INPUT", f"cannot sign with {key}: {reason}")
    return result.stdout.decode()


def find_signer(decision: Decision, approvers: Mapping[str, str]) -> str | None:
    """Return the approver whose key signed `decision`, or None. A key with two names returns the first."""
    if not decision.signature:
        return None
    names = sorted(approvers)
    # Use indexes as principals, because ssh-keygen would interpret names as patterns.
    allowed_signers = "".join(
        f"{index} {' '.join(approvers[name].split()[:2])}\n" for index, name in enumerate(names)
    )
    with tempfile.TemporaryDirectory(prefix="sealrun-") as directory:
        signers, signature = Path(directory, "signers"), Path(directory, "signature")
        signers.write_text(allowed_signers, encoding="ascii", errors="replace")
        signature.write_text(decision.signature.strip() + "\n", encoding="ascii", errors="replace")
        file_options = ["-f", str(signers), "-s", str(signature)]
        principals = _run_ssh_keygen(["find-principals", *file_options], b"").stdout.split()
        if not principals:
            return None
        principal = principals[0].decode()
        result = _run_ssh_keygen(
            ["verify", "-n", NAMESPACE, "-I", principal, *file_options], build_signed_message(decision)
        )
    return None if result.returncode else names[int(principal)]


def _run_ssh_keygen(args: list[str], message: bytes) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["ssh-keygen", "-Y", *args], input=message, capture_output=True, check=False)
    except FileNotFoundError:
        raise SealrunError("MISSING_CLI", "signed decisions need ssh-keygen: install OpenSSH") from None
