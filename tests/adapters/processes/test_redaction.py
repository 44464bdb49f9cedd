import random
import tracemalloc

import pytest

from sealrun.adapters.processes.redaction import StreamRedactor, format_diagnostic, redact_text

SECRETS = ["pässword-of-user", "line one\nline two", "abcabcab"]
KEYS = [
    "sk-ant-" + "a1" * 20,
    "ghp_" + "B" * 36,
    "AKIA" + "C" * 16,
    "Bearer " + "d.e" * 10,
    "eyJ" + "f" * 12 + ".eyJ" + "g" * 12 + "." + "h" * 12,
    "-----BEGIN RSA PRIVATE KEY-----\nMIIB\nAAAA==\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("secret", [*SECRETS, *KEYS])
def test_secrets_and_key_patterns_are_masked(secret):
    assert redact_text(f"key: {secret}, next", SECRETS) == "key: [redacted], next"


def test_text_without_secrets_is_unchanged():
    text = "task-with-a-rather-long-name sk-short hf_hub_download Bearer token"
    assert redact_text(text, ["", " "]) == text


def test_overlapping_and_json_escaped_secrets_are_fully_masked():
    assert redact_text('abcdef "a\\"b"', ["abcd", "cdef", 'a"b']) == '[redacted] "[redacted]"'
    assert redact_text(f"\\n{KEYS[0]}", []) == "\\n[redacted]"


def test_self_overlapping_secrets_are_masked_with_bounded_memory():
    secrets = ["a" * length for length in range(100, 120)]
    tracemalloc.start()
    try:
        assert redact_text(f"<{'a' * 20_000}>", secrets) == "<[redacted]>"
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_diagnostic_is_redacted_before_truncation():
    assert format_diagnostic("x" * 995 + SECRETS[0], SECRETS) == "x" * 995 + "[reda"


def test_stream_redaction_is_independent_of_chunk_boundaries():
    rng = random.Random(1)
    words = [*SECRETS, *KEYS, "task-with-a-rather-long-name", "päss", "sk-", "abc", "-----", "€"]
    for _ in range(300):
        text = "".join(rng.choice(words) + rng.choice([", ", "!\n"]) for _ in range(8))
        data, redactor, output = text.encode(), StreamRedactor(SECRETS), b""
        while data:
            size = rng.choice([1, 2, 7, 50])
            output, data = output + redactor.feed(data[:size]), data[size:]
        assert (output + redactor.finish()).decode() == redact_text(text, SECRETS)


def test_secret_truncated_by_eof_is_masked():
    redactor = StreamRedactor(SECRETS)
    assert redactor.feed(b"\xff " + SECRETS[0][:12].encode()) + redactor.finish() == b"\xff [redacted]"


@pytest.mark.parametrize("prefix", [b"sk-", b"abc", b"eyJ", b"-----BEGIN "])
def test_stream_redactor_buffer_is_bounded(prefix):
    redactor = StreamRedactor(SECRETS)
    for _ in range(8):
        redactor.feed(prefix * 10_000)
        assert len(redactor._buffer) < 20_000
