"""Dataclasses that are quick to declare.

The standard decorator compiles up to six methods for each class, which takes a millisecond, and a
command declares some fifty. Here a class shares all its methods but the constructor, and that is
compiled at its first use. The functions of `dataclasses`, such as `replace`, work on it as usual.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from dataclasses import MISSING
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]


def _declare(
    cls: Any = None, /, *, frozen: bool = False, eq: bool = True, kw_only: bool = False
) -> Any:
    if cls is None:
        return functools.partial(_declare, frozen=frozen, eq=eq, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or else one is written from its signature
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)
    methods: dict[str, Any] = {"__init__": _Constructor(cls, frozen), "__repr__": _describe}
    if frozen:
        methods |= {name: _guarded(cls, name) for name in ("__setattr__", "__delattr__")}
    if eq:
        compared = [field.name for field in dataclasses.fields(cls) if field.compare]
        key = operator.attrgetter("__class__", *compared)
        methods["__eq__"] = lambda a, b: key(a) == key(b) if type(a) is type(b) else NotImplemented
        methods["__hash__"] = (lambda record: hash(key(record))) if frozen else None
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


class _Constructor:
    """Stands for a class's `__init__` until that is first asked for."""

    def __init__(self, cls: Any, frozen: bool) -> None:
        self.cls, self.target = cls, "self.__dict__['{}']" if frozen else "self.{}"

    def __get__(self, record: object, owner: type) -> Any:
        self.cls.__init__ = constructor = self._compile()
        return constructor.__get__(record, owner)

    def _compile(self) -> Callable[..., None]:
        fields = dataclasses.fields(self.cls)
        positional, keywords, lines = ["self"], list[str](), []
        for at, field in enumerate(fields):
            parameter = value = field.name
            if field.default_factory is not MISSING:
                parameter, value = f"{value}=MISSING", f"_fields[{at}].default_factory()"
                value += f" if {field.name} is MISSING else {field.name}" if field.init else ""
            elif field.default is not MISSING:
                parameter += f"=_fields[{at}].default"
            if field.init:
                (keywords if field.kw_only else positional).append(parameter)
            if value != field.name or field.init:
                lines.append(f"{self.target.format(field.name)} = {value}")
        lines.append("self.__post_init__()" if hasattr(self.cls, "__post_init__") else "pass")
        parameters = ", ".join([*positional, "*", *keywords] if keywords else positional)
        names: dict[str, Any] = {"_fields": fields, "MISSING": MISSING}
        exec(f"def __init__({parameters}): {'; '.join(lines)}", names)
        constructor: Callable[..., None] = names["__init__"]
        constructor.__qualname__ = f"{self.cls.__qualname__}.__init__"
        constructor.__annotations__ = {field.name: field.type for field in fields if field.init}
        return constructor


def _describe(record: Any) -> str:
    shown = (field.name for field in dataclasses.fields(record) if field.repr)
    values = ", ".join(f"{name}={getattr(record, name)!r}" for name in shown)
    return f"{type(record).__qualname__}({values})"


def _guarded(cls: Any, method: str) -> Callable[..., None]:
    """A plain subclass of a frozen class may have attributes of its own."""

    def change(record: Any, name: str, *value: object) -> None:
        if type(record) is cls or name in cls.__dataclass_fields__:
            raise dataclasses.FrozenInstanceError(f"cannot change {name!r} of a {cls.__name__}")
        getattr(super(cls, record), method)(name, *value)

    return change


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _declare
