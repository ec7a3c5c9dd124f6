"""What every checked document shares: strict records, finite numbers, and words for a fault.

Records are declared as in pydantic, and checked by its core. pydantic itself takes longer to
import and to read these annotations than it takes to score a million rows.
"""

import abc
import functools
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

# A command imports this module without its package: see `cli/head_start.py`.
from pydantic_core._pydantic_core import SchemaValidator, to_jsonable_python
from pydantic_core._pydantic_core import ValidationError as ValidationError

Method = TypeVar("Method")
Schema = dict[str, Any]


class _Rule:
    """Changes the schema of the type that it annotates."""

    def __init__(self, kind: str, **keys: Any) -> None:
        self.kind, self.keys = kind, keys

    def __get__(self, record: object, kind: type) -> Self:
        if record is not None:
            raise AttributeError("The record was constructed without this field.")
        return self

    def apply(self, schema: Schema) -> Schema:
        if self.kind != "limits":
            return {
                "type": self.kind,
                "function": self.keys | {"type": "no-info"},
                "schema": schema,
            }
        if "schema" in schema:
            return schema | {"schema": self.apply(schema["schema"])}
        return schema | self.keys


def Field(**limits: Any) -> Any:
    """Give limits such as `min_length` or `ge`, and a `default` or a `default_factory`."""
    return _Rule("limits", **limits)


def BeforeValidator(function: Callable[[Any], Any]) -> _Rule:
    return _Rule("function-before", function=function)


def AfterValidator(function: Callable[[Any], Any]) -> _Rule:
    return _Rule("function-after", function=function)


def model_validator(*, mode: Literal["after"]) -> Callable[[Method], Method]:
    """Mark a method that checks a whole record, and raises ValueError."""
    return lambda method: vars(method).update(is_check=True) or method


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
StrictBool = Annotated[bool, Field(strict=True)]
StrictInt = Annotated[int, Field(strict=True)]
StrictStr = Annotated[str, Field(strict=True)]


@dataclass_transform(kw_only_default=True, field_specifiers=(Field,))
class Frozen(abc.ABC):  # noqa: B024
    """A record of its annotated fields and no others. A wrong one raises `ValidationError`."""

    model_config: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, /, **keys: Any) -> None:
        vars(self).update(self.model_validate(keys))

    @classmethod
    def model_validate(cls, content: Any) -> Self:
        record: Self = content if isinstance(content, cls) else validator(cls, True)(content)
        return record

    @classmethod
    def model_construct(cls, /, **keys: Any) -> Self:
        """Return a record of keys that are not checked."""
        record = object.__new__(cls)
        for name, (_, default) in fields_of(cls).items():
            if name in keys or default:
                vars(record)[name] = keys[name] if name in keys else default()
        return record

    def model_copy(self, update: Mapping[str, Any]) -> Self:
        return self.model_construct(**{**dict(self), **update})

    def model_dump(self, exclude_none: bool = False, exclude: Collection[str] = ()) -> Schema:
        """Return the record as JSON would hold it."""

        def held(record: Frozen) -> dict[str, Any]:
            return {name: value for name, value in record if not (exclude_none and value is None)}

        content = {name: value for name, value in held(self).items() if name not in exclude}
        return dict(to_jsonable_python(content, fallback=held))

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, vars(self)[name]) for name in fields_of(type(self)) if name in vars(self))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and list(self) == list(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self)})"

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed. Make another.")


@functools.cache
def fields_of(kind: Any) -> dict[str, tuple[Any, Any]]:
    """Return each field's annotation, and a function that gives its default if it has one."""
    fields = {}
    for name, annotation in typing.get_type_hints(kind, include_extras=True).items():
        if typing.get_origin(annotation) is not ClassVar:
            given = getattr(kind, name, Field())
            keys = dict(given.keys) if isinstance(given, _Rule) else {"default": given}
            default = keys.pop("default_factory", None)
            if "default" in keys:
                default = functools.partial(lambda value: value, keys.pop("default"))
            fields[name] = Annotated[annotation, Field(**keys)] if keys else annotation, default
    return fields


@functools.cache
def validator(annotation: Any, is_record: bool = False) -> Callable[[Any], Any]:
    schema = _record_schema(annotation) if is_record else _schema(annotation)
    return SchemaValidator(schema, {"title": annotation.__name__}).validate_python


def _record_schema(kind: Any) -> Schema:
    names = dict.fromkeys(name for base in reversed(kind.__mro__) for name in vars(base))
    checks = [name for name in names if hasattr(getattr(kind, name, None), "is_check")]

    def build(keys: dict[str, Any]) -> Any:
        record = kind.model_construct(**keys)
        for name in checks:
            getattr(record, name)()
        return record

    config = {"extra_fields_behavior": "forbid", **kind.model_config}
    return AfterValidator(build).apply(_keys_schema(kind) | {"config": config})


def _keys_schema(kind: Any) -> Schema:
    fields = {
        name: {"type": "typed-dict-field", "schema": _schema(annotation), "required": not default}
        for name, (annotation, default) in fields_of(kind).items()
    }
    return {"type": "typed-dict", "fields": fields}


def _schema(annotation: Any) -> Schema:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return functools.reduce(lambda inner, rule: rule.apply(inner), parts[1:], _schema(parts[0]))
    if origin is Literal:
        return {"type": "literal", "expected": list(parts)}
    inner = [_schema(part) for part in parts if part not in (..., types.NoneType)]
    if origin in (typing.Union, types.UnionType):
        schema = {"type": "union", "choices": inner} if inner[1:] else inner[0]
        return {"type": "nullable", "schema": schema} if types.NoneType in parts else schema
    if origin is tuple:
        repeats = {"variadic_item_index": 0} if ... in parts else {}
        return {"type": "tuple", "items_schema": inner, **repeats}
    if origin is list:
        return {"type": "list", "items_schema": inner[0]}
    if origin is dict:
        return {"type": "dict", "keys_schema": inner[0], "values_schema": inner[1]}
    if typing.is_typeddict(annotation):
        return _keys_schema(annotation)
    if issubclass(annotation, Frozen):
        return BeforeValidator(annotation.model_validate).apply({"type": "any"})
    return {"type": annotation.__name__.lower()}


def describe_fault(fault: Any, keys: Sequence[Any]) -> str:
    """Word one of a `ValidationError`'s findings, at the place that `keys` lead to."""
    key = ".".join(map(str, keys))
    if fault["type"] == "extra_forbidden":
        return f"the key {key!r} is unknown"
    if fault["type"] == "missing":
        return f"the key {key!r} is missing"
    message: str = fault["msg"].removeprefix("Value error, ").replace("Input", "it")
    return f"{key!r} is wrong: {message.replace('tuple', 'list')}" if key else message
