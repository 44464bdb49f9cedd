"""Base classes and field helpers for all pydantic models."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

T = TypeVar("T")

Text = Annotated[str, StringConstraints(pattern=r"\S")]
Count = Annotated[int, Field(ge=0, strict=True)]


class Model(BaseModel):
    """An immutable message. Validators are built on first use, so that commands start quickly."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, serialize_by_alias=True, validate_by_name=True
    )


class State(BaseModel):
    """Mutable workflow state that is carried across continue-as-new."""

    model_config = ConfigDict(defer_build=True, serialize_by_alias=True)


def omit_if_none() -> Any:
    """Return a field that defaults to None and is omitted from the JSON when it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


def omit_if_default(default: Any) -> Any:
    """Return a field that is omitted from the JSON at `default`, so that older data retains its digest."""
    return Field(default=default, exclude_if=lambda value: value == default)
