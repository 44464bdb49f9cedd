"""Save and load approval subjects. A subject's digest in the store is its approval digest."""

from pydantic import ValidationError

from sealrun.adapters.stores.base import Store
from sealrun.contracts.approval import Subject
from sealrun.contracts.failures import SealrunError


def save_subject(store: Store, subject: Subject) -> str:
    return store.put_json(subject.model_dump(mode="json"))


def load_subject(store: Store, digest: str) -> Subject:
    try:
        return Subject.model_validate_json(store.get(digest))
    except ValidationError:
        message = f"{digest} is not the digest of an approval that this version of Sealrun can read"
        raise SealrunError("BAD_INPUT", message) from None
