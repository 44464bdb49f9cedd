"""`Tolerant[T]`: a field type that also accepts what a newer version of Sealrun writes for `T`.

Reports share models such as `Failure`, `AttemptRecord` and `Tree` with activity requests and with hashed
objects, where they must stay strict. So tolerance is a property of the report's field, not of the model.

A value that is valid as `T` is parsed as `T`. Any other is parsed as a variant of `T` in which, at every
depth, a model is a subclass that retains unknown keys and a `Literal` of strings is `str`. Serialization
returns both unchanged. A missing key or a value of the wrong type is still an error.

Type checkers see only `T`, so code that looks up a `Literal` value from such a field needs a default.
"""

import operator
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    Discriminator,
    Field,
    GetCoreSchemaHandler,
    Tag,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic_core import CoreSchema, core_schema

T = TypeVar("T")


class _TolerantSchema:
    def __get_pydantic_core_schema__(self, annotation: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        @cache  # Built on first use, so that commands start quickly.
        def get_adapter() -> TypeAdapter[Any]:
            return TypeAdapter(_widen_annotation(annotation))

        def validate(value: Any, validate_strictly: core_schema.ValidatorFunctionWrapHandler) -> Any:
            try:
                return validate_strictly(value)
            except ValidationError:
                return get_adapter().validate_python(value)

        # Serialize by runtime type: the serializer of `annotation` would drop the unknown keys.
        return core_schema.no_info_wrap_validator_function(
            validate, handler(annotation), serialization=core_schema.simple_ser_schema("any")
        )


Tolerant = Annotated[T, _TolerantSchema()]


def _widen_annotation(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return str if all(isinstance(value, str) for value in arguments) else annotation
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_widen_annotation, arguments))
    if origin:
        return origin[tuple(map(_widen_annotation, arguments))]
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return _widen_model(annotation) if is_model else annotation


@cache
def _widen_model(model: type[BaseModel]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        annotation = (
            _widen_tagged_union(field.annotation, field.discriminator)
            if isinstance(field.discriminator, str)
            else _widen_annotation(field.annotation)
        )
        if annotation != field.annotation:
            attributes: dict[str, Any] = field.asdict()["attributes"] | {"discriminator": None}
            fields[name] = Annotated[annotation, *field.metadata, Field(**attributes)]
    return create_model(model.__name__, __base__=model, __cls_kwargs__={"extra": "allow"}, **fields)


def _widen_tagged_union(union: Any, tag_key: str) -> Any:
    """Widen each member of `union`. A value with an unknown tag is parsed as the first member."""
    members = {member.model_fields[tag_key].default: member for member in get_args(union)}

    def select_tag(value: Any) -> Any:
        tag = value.get(tag_key) if isinstance(value, dict) else getattr(value, tag_key, None)
        return tag if isinstance(tag, str) and tag in members else next(iter(members))

    tagged_members = (Annotated[_widen_model(member), Tag(tag)] for tag, member in members.items())
    return Annotated[reduce(operator.or_, tagged_members), Discriminator(select_tag)]
