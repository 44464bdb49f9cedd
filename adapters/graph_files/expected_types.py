"""The types that the graph models expect at each location of a document."""

import types
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from sealrun.contracts.graph import Graph


@dataclass(frozen=True)
class ExpectedType:
    """The types that are allowed at one location."""

    options: tuple[Any, ...]

    def allows(self, kind: Any) -> bool:
        return kind in self.options

    @cached_property
    def model(self) -> type[BaseModel] | None:
        return next((o for o in self.options if isinstance(o, type) and issubclass(o, BaseModel)), None)

    @cached_property
    def fields(self) -> dict[str, "ExpectedType"]:
        if not self.model:
            return {}
        hints = get_type_hints(self.model)
        return {
            field.alias or name: get_expected_type(hints[name])
            for name, field in self.model.model_fields.items()
        }

    @cached_property
    def list_item(self) -> "ExpectedType | None":
        lists = (o for o in self.options if get_origin(o) in (tuple, list))
        return next((get_expected_type(get_args(option)[0]) for option in lists), None)

    @cached_property
    def mapping_value(self) -> "ExpectedType | None":
        return next((get_expected_type(get_args(o)[1]) for o in self.options if get_origin(o) is dict), None)

    def get_child(self, key: str | int) -> "ExpectedType":
        child = self.list_item if isinstance(key, int) else self.fields.get(key) or self.mapping_value
        return child or ANY_TYPE


@cache
def get_expected_type(annotation: Any) -> ExpectedType:
    return ExpectedType(_flatten_union(annotation))


def _flatten_union(annotation: Any) -> tuple[Any, ...]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _flatten_union(get_args(annotation)[0])
    if origin in (Union, types.UnionType):
        return tuple(option for member in get_args(annotation) for option in _flatten_union(member))
    return (str,) if origin is Literal else (annotation,)


ANY_TYPE = get_expected_type(Any)
GRAPH_TYPE = get_expected_type(Graph)
