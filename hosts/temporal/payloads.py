"""Temporal data converter and codec: JSON payloads, with oversized members offloaded to the store."""

import asyncio
import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Self, cast

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverter,
    DefaultFailureConverterWithEncodedAttributes,
    DefaultPayloadConverter,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)

from sealrun.adapters.stores.base import ObjectNotFoundError, Store
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.values import MAX_PAYLOAD_BYTES, make_reference
from sealrun.contracts.wire import UndecodablePayload
from sealrun.hosts.temporal.encryption import ENCRYPTED_ENCODING, PayloadCipher

UNREADABLE_ENCODING, MISSING_ENCODING = b"sealrun/unreadable", b"sealrun/missing"
# Metadata key that lists the offloaded members. The list is empty if the entire payload was offloaded.
OFFLOADED_METADATA_KEY = "sealrun-moved"

_MAX_CACHED_RUNS = 256
_JSON_CONVERTER = PydanticJSONPlainPayloadConverter()
_CONVERTERS = [
    _JSON_CONVERTER if converter.encoding == _JSON_CONVERTER.encoding else converter
    for converter in DefaultPayloadConverter.default_encoding_payload_converters
]


class MissingPayload(UndecodablePayload):
    """A placeholder for a payload whose offloaded members are not in the store."""


PLACEHOLDER_TYPES = {UNREADABLE_ENCODING: UndecodablePayload, MISSING_ENCODING: MissingPayload}


class LenientPayloadConverter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(*_CONVERTERS)

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        """If every type hint is Any, return a placeholder for an undecodable payload instead of raising.

        The receiver can then report the error.
        """
        if type_hints and any(hint is not Any for hint in type_hints):
            return super().from_payloads(payloads, type_hints)
        return [self._convert_leniently(payload) for payload in payloads]

    def _convert_leniently(self, payload: Payload) -> Any:
        if placeholder_type := PLACEHOLDER_TYPES.get(payload.metadata.get("encoding", b"")):
            return placeholder_type(payload.data.decode(errors="replace"))
        try:
            return super().from_payloads([payload])[0]
        except (KeyError, RuntimeError, ValueError):
            return UndecodablePayload("the argument is not JSON, or is nested too deeply")


@dataclasses.dataclass(frozen=True)
class Codec(PayloadCodec, WithSerializationContext):
    store: Store
    cipher: PayloadCipher | None
    run: str | None = None

    def with_context(self, context: SerializationContext) -> Self:
        return type(self)(self.store, self.cipher, _get_run_id(context)) if self.cipher else self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        encoded = []
        for payload in payloads:
            if len(payload.data) > MAX_PAYLOAD_BYTES and payload.metadata["encoding"] == b"json/plain":
                payload = await asyncio.to_thread(self._offload_members, payload)
            encoded.append(self.cipher.encrypt(payload, self.run) if self.cipher else payload)
        return encoded

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._decode_payload(payload) for payload in payloads]

    async def _decode_payload(self, payload: Payload) -> Payload:
        try:
            if not self.cipher and payload.metadata.get("encoding") == ENCRYPTED_ENCODING:
                raise SealrunError(
                    "BAD_INPUT", "the payload is encrypted; set SEALRUN_KEY_FILE to the cluster's key file"
                )
            payload = self.cipher.decrypt(payload, self.run) if self.cipher else payload
            if OFFLOADED_METADATA_KEY in payload.metadata:
                return await asyncio.to_thread(self._resolve_references, payload)
            return payload
        except SealrunError as error:
            if error.code == "TRANSIENT":
                raise
            encoding = MISSING_ENCODING if isinstance(error, ObjectNotFoundError) else UNREADABLE_ENCODING
            return Payload(metadata={"encoding": encoding}, data=error.message.encode())

    def _offload_members(self, payload: Payload) -> Payload:
        """Offload the largest members first, so that a report's `status` and `waiting` stay inline."""
        value = json.loads(payload.data)
        items = value.items() if isinstance(value, dict) else ()
        members = {key: _encode_compact_json(member) for key, member in items}
        size, offloaded_keys = len(payload.data), []
        for key in sorted(members, key=lambda key: -len(members[key]))[:8]:
            if size > MAX_PAYLOAD_BYTES:
                size -= len(members[key])
                offloaded_keys.append(key)
        if size > MAX_PAYLOAD_BYTES:
            value, offloaded_keys = self._store_bytes(payload.data), []
        for key in offloaded_keys:
            value[key] = self._store_bytes(members[key])
        return Payload(
            metadata={
                "encoding": b"json/plain",
                OFFLOADED_METADATA_KEY: _encode_compact_json(offloaded_keys),
            },
            data=_encode_compact_json(value),
        )

    def _store_bytes(self, data: bytes) -> dict[str, Any]:
        return make_reference(self.store.put(data), len(data))

    def _resolve_references(self, payload: Payload) -> Payload:
        try:
            value = json.loads(payload.data)
            if offloaded_keys := json.loads(payload.metadata[OFFLOADED_METADATA_KEY]):
                members = {key: self.store.get_json(value[key]["$ref"]) for key in offloaded_keys}
                data = _encode_compact_json(value | members)
            else:
                data = self.store.get(value["$ref"])
        except (ValueError, TypeError, KeyError):
            raise SealrunError("BAD_INPUT", "the payload's references are malformed") from None
        return Payload(metadata={"encoding": b"json/plain"}, data=data)


@dataclasses.dataclass(frozen=True)
class _CachingDataConverter(DataConverter):
    """Caches `with_context` by run id, the only part used. The SDK calls it eight times per activity."""

    _by_run: dict[str | None, DataConverter] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def with_context(self, context: SerializationContext) -> Self:
        run = _get_run_id(context)
        if (converter := self._by_run.get(run)) is None:
            if len(self._by_run) >= _MAX_CACHED_RUNS:
                self._by_run.clear()
            converter = self._by_run[run] = super().with_context(context)
        return cast(Self, converter)


def build_data_converter(store: Store, cipher: PayloadCipher | None) -> DataConverter:
    failure_converter_class = (
        DefaultFailureConverterWithEncodedAttributes if cipher else DefaultFailureConverter
    )
    return _CachingDataConverter(
        payload_converter_class=LenientPayloadConverter,
        payload_codec=Codec(store, cipher),
        failure_converter_class=failure_converter_class,
    )


def _get_run_id(context: SerializationContext) -> str | None:
    return getattr(context, "workflow_id", None)


def _encode_compact_json(value: Any) -> bytes:
    """Encode `value` as compact JSON. Keys are not sorted, to preserve the order of a graph's nodes."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()
