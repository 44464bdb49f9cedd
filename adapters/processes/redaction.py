"""Redaction of secrets and API keys in logs, results and error messages."""

import codecs
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

MASK = "[redacted]"
_MAX_DIAGNOSTIC_CHARACTERS = 1000
_MAX_KEY_CHARACTERS = 8192
_MIN_MASKED_PREFIX_CHARACTERS = 8
"""A secret that is truncated by the end of the stream is masked if this many of its characters appear."""

_TOKEN_CHARACTER = r"[A-Za-z0-9_-]"
_KEY_PREFIXES = (
    *("sk-", "sk_live_", "xai-", "AIza", "glpat-", "xoxb-", "xoxp-", "pypi-AgE"),
    *("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_"),
)
_KEY_BODY_BY_PREFIX = dict.fromkeys(_KEY_PREFIXES, _TOKEN_CHARACTER + "{16,}") | {
    "AKIA": "[A-Z0-9]{16}",
    "ASIA": "[A-Z0-9]{16}",
    "npm_": "[A-Za-z0-9]{30,}",
    "hf_": "[A-Za-z0-9]{30,}",
    "ya29.": r"[A-Za-z0-9._-]{20,}",
    "eyJ": rf"{_TOKEN_CHARACTER}{{8,2048}}+\.eyJ{_TOKEN_CHARACTER}++\.{_TOKEN_CHARACTER}*",
    "Bearer ": r"[A-Za-z0-9._~+/=-]{16,}",
    "-----BEGIN ": r"[A-Z ]{0,20}PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z ]{0,32}-----)?",
}


def _compile_key_pattern(prefix: str, body: str) -> re.Pattern[str]:
    # A key starts at a word boundary ("task-…" is no match), or after a JSON escape or an ANSI colour code.
    literal = re.escape(prefix)
    boundaries = rf"(?<![A-Za-z0-9]{literal})|(?<=\\[nrt]{literal})|(?<=[0-9\[]m{literal})"
    return re.compile(f"{literal}(?:{boundaries}){body}")


_KEY_PATTERNS = {prefix: _compile_key_pattern(prefix, body) for prefix, body in _KEY_BODY_BY_PREFIX.items()}
_PARTIAL_KEY_PATTERN = re.compile(
    rf"(?:{'|'.join(map(re.escape, _KEY_BODY_BY_PREFIX))})[A-Za-z0-9._~+/=-]*+\Z"
    r"|-----BEGIN [A-Z ]{0,32}+(?:-{0,5}|(?<=PRIVATE KEY)-----[A-Za-z0-9+/=\s\\]*+-{0,5}[A-Z ]*+-{0,4})\Z"
)

Span = tuple[int, int]


def redact_text(text: str, secrets: Iterable[str]) -> str:
    """Mask `secrets` and every match of a known key pattern in `text`."""
    return _mask_spans(text, [*_find_secret_spans(text, _list_encodings(secrets)), *_find_key_spans(text)])


def redact_values(text: str, secrets: Iterable[str]) -> str:
    """Mask only `secrets` in `text`. For results, in which a match of a key pattern may be valid data."""
    return _mask_spans(text, _find_secret_spans(text, _list_encodings(secrets)))


def redact_json(value: Any, secrets: Iterable[str]) -> Any:
    """Mask only `secrets` in the keys and scalars of `value`. A masked number becomes a string."""
    if not (encodings := _list_encodings(secrets)):
        return value
    text = json.dumps(value, ensure_ascii=False)
    if not any(secret in text for secret in _list_encodings(encodings)):  # `text` escapes each string again.
        return value
    return _mask_json(json.loads(text), encodings)


def format_diagnostic(text: str, secrets: Iterable[str]) -> str:
    """Redact `text`, then truncate it. In the reverse order, a truncated key would no longer match."""
    return redact_text(text, secrets)[:_MAX_DIAGNOSTIC_CHARACTERS]


class StreamRedactor:
    """Redacts a stream regardless of chunk boundaries. Buffers only a suffix that may start a secret.

    The caller may add to `secrets` between calls.
    """

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets, self._encoded_count = secrets, 0
        self._encodings = set[str]()
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._lookbehind = ""
        """The last characters emitted, which determine whether the next ones are at a word boundary."""
        self._buffer = ""

    @property
    def has_buffered_text(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> bytes:
        self._update_encodings()
        text = self._lookbehind + self._buffer + self._decoder.decode(data)
        spans = self._find_spans(text)
        split_index = min(
            _find_partial_match(text, literal) for literal in (*self._encodings, *_KEY_BODY_BY_PREFIX)
        )
        if partial_key := _PARTIAL_KEY_PATTERN.search(text, max(len(text) - _MAX_KEY_CHARACTERS, 0)):
            split_index = min(split_index, partial_key.start())
        max_secret_length = max([_MAX_KEY_CHARACTERS, *map(len, self._encodings)])
        for start, end in spans:
            if start < split_index < end:
                split_index = start if split_index - start <= max_secret_length else end
        return self._emit_prefix(text, max(split_index, len(self._lookbehind)), spans)

    def finish(self) -> bytes:
        self._update_encodings()
        text = self._lookbehind + self._buffer + self._decoder.decode(b"", final=True)
        partial_start = min(
            (_find_partial_match(text, secret) for secret in self._encodings), default=len(text)
        )
        truncated_spans = (
            [(partial_start, len(text))] if len(text) - partial_start >= _MIN_MASKED_PREFIX_CHARACTERS else []
        )
        return self._emit_prefix(text, len(text), [*self._find_spans(text), *truncated_spans])

    def _update_encodings(self) -> None:
        if len(self._secrets) != self._encoded_count:
            self._encodings, self._encoded_count = _list_encodings(self._secrets), len(self._secrets)

    def _find_spans(self, text: str) -> list[Span]:
        return _merge_spans([*_find_secret_spans(text, self._encodings), *_find_key_spans(text)])

    def _emit_prefix(self, text: str, split_index: int, spans: list[Span]) -> bytes:
        offset = len(self._lookbehind)
        self._lookbehind, self._buffer = text[max(split_index - 2, 0) : split_index], text[split_index:]
        emitted_spans = [
            (max(start - offset, 0), end - offset) for start, end in spans if offset < end <= split_index
        ]
        return _mask_spans(text[offset:split_index], emitted_spans).encode(errors="surrogateescape")


def _list_encodings(secrets: Iterable[str]) -> set[str]:
    """Return each of `secrets` in its literal form and in its JSON-escaped forms."""
    values = {secret.strip() for secret in secrets} - {""}
    return values | {json.dumps(v, ensure_ascii=escape)[1:-1] for v in values for escape in (True, False)}


def _find_secret_spans(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    for secret in secrets:
        start = text.find(secret)
        while start >= 0:
            end = start + len(secret)
            yield start, end
            # Of the matches that overlap this one, the last covers the others.
            overlap_start = text.rfind(secret, start + 1, end + len(secret) - 1)
            start = overlap_start if overlap_start >= 0 else text.find(secret, end)


def _find_key_spans(text: str) -> Iterator[Span]:
    for prefix, pattern in _KEY_PATTERNS.items():
        if prefix in text:
            yield from (match.span() for match in pattern.finditer(text))


def _find_partial_match(text: str, literal: str) -> int:
    """Return the index of the longest suffix of `text` that is a proper prefix of `literal`, or len(text)."""
    start = text.find(literal[0], max(len(text) - len(literal) + 1, 0))
    while start >= 0 and not literal.startswith(text[start:]):
        start = text.find(literal[0], start + 1)
    return len(text) if start < 0 else start


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _mask_json(value: Any, secrets: Collection[str]) -> Any:
    if isinstance(value, list):
        return [_mask_json(item, secrets) for item in value]
    if isinstance(value, dict):
        return {_mask_json(key, secrets): _mask_json(item, secrets) for key, item in value.items()}
    text = value if isinstance(value, str) else json.dumps(value)
    spans = list(_find_secret_spans(text, secrets))
    return _mask_spans(text, spans) if spans else value


def _mask_spans(text: str, spans: Iterable[Span]) -> str:
    chunks, position = [], 0
    for start, end in _merge_spans(spans):
        chunks += [text[position:start], MASK]
        position = end
    return "".join([*chunks, text[position:]])
