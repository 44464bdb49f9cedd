"""Fetch workflow histories with their payloads decrypted."""

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import History


def iter_payloads(message):
    if isinstance(message, Payload):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is None or field.name == "search_attributes":
            continue
        values = (
            [value] if isinstance(value, Message) else value.values() if hasattr(value, "values") else value
        )
        for child in values:
            if isinstance(child, Message):
                yield from iter_payloads(child)


async def fetch_decrypted_history(client, run, execution=None):
    fetched = await client.temporal.get_workflow_handle(run, run_id=execution).fetch_history()
    history = History(events=fetched.events)
    for payload in iter_payloads(history):
        if payload.metadata.get("encoding", b"").startswith(b"binary/sealrun"):
            payload.CopyFrom((await client.temporal.data_converter.payload_codec.decode([payload]))[0])
    return history
