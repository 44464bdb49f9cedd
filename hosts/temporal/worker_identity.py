"""The `NAME=VALUE` attributes of a worker identity, from which a payload key mismatch is detected."""

from sealrun.hosts.temporal.connection import ServerConfig

_NO_KEY = "none"


def format_key_attribute(server: ServerConfig) -> str:
    """Format the `keys=` attribute of a worker identity. Key ids are public: every payload includes one."""
    return "keys=" + ",".join(_get_key_ids(server))


def get_identity_attribute(identity: str, name: str) -> str | None:
    return next(
        (field.partition("=")[2] for field in identity.split()[1:] if field.startswith(f"{name}=")), None
    )


def describe_key_mismatch(server: ServerConfig, identity: str) -> str | None:
    """Return why this process and the worker `identity` cannot decrypt each other's payloads, or None."""
    attribute = get_identity_attribute(identity, "keys")
    if attribute is None:
        return None
    local_key_ids, worker_key_ids = _get_key_ids(server), attribute.split(",")
    if local_key_ids[0] in worker_key_ids and worker_key_ids[0] in local_key_ids:
        return None
    article = "no" if worker_key_ids == [_NO_KEY] else "a" if local_key_ids == [_NO_KEY] else "another"
    return (
        f"the worker {identity.split()[0]} has {article} payload key; set the same SEALRUN_KEY_FILE on both"
    )


def _get_key_ids(server: ServerConfig) -> list[str]:
    return server.cipher.key_ids if server.cipher else [_NO_KEY]
