"""Declare options as a class, and make a function that takes them as its keywords."""

import dataclasses
import functools
import inspect
import textwrap
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, ParamSpec, TypeVar, dataclass_transform

from oddsmill.errors import KeywordError, UsageError
from oddsmill.options.kinds import SWITCH, Converted, Kind, choice
from oddsmill.system.classes import dataclass

REQUIRED: Any = inspect.Parameter.empty
Keywords = ParamSpec("Keywords")
Checked = TypeVar("Checked")
Returned = TypeVar("Returned")
# Each message, and whether the options earn it.
Conflicts = Mapping[str, object]


@dataclass(frozen=True)
class Option:
    """One declaration. Its class gives it the `name`, and its annotation `accepts` and `kind`."""

    help: str
    default: Any = None
    shown: str = ""  # the default in words, where it depends on the run
    python: str = ""  # more help, on what only Python can give
    metavar: str = ""  # in place of the kind's
    flag: str | None = ""  # in place of the name with hyphens; None if the command lacks it
    command_default: Any = None  # in place of `default`, and may be REQUIRED
    is_positional: bool = False
    name: str = ""
    accepts: Any = Any
    kind: Kind = SWITCH

    def annotated(self, name: str, annotation: Any) -> "Option":
        accepts, kind = _read_annotation(annotation)
        takes_name = self.flag == "" and not self.is_positional
        return dataclasses.replace(
            self,
            name=name,
            accepts=accepts,
            kind=kind,
            metavar=self.metavar or kind.metavar,
            flag="--" + name.replace("_", "-") if takes_name else self.flag,
            command_default=self.command_default or self.default,
        )

    @property
    def parameter(self) -> inspect.Parameter:
        kinds = inspect.Parameter
        kind = kinds.POSITIONAL_OR_KEYWORD if self.is_positional else kinds.KEYWORD_ONLY
        return inspect.Parameter(self.name, kind, default=self.default, annotation=self.accepts)

    @property
    def printed_default(self) -> str:
        """What a command does without this option, for its help and the manual."""
        default = self.command_default
        if self.accepts is bool:
            return self.name.replace("_", "-") if default else ""
        return self.shown or ("" if default in (None, REQUIRED) else str(default))

    @property
    def description(self) -> str:
        """The help for a caller in Python."""
        default = self.shown and f"By default: {self.shown}."
        return " ".join(filter(None, [self.help, self.python, self.kind.python, default]))


def option(help: str, default: Any = None, **more: Any) -> Any:
    """Declare a keyword. `more` holds further fields of `Option`."""
    return Option(help, default, **more)


def required(help: str, **more: Any) -> Any:
    return Option(help, REQUIRED, **more)


def argument(help: str, *, kw_only: Literal[False], default: Any = REQUIRED, **more: Any) -> Any:
    """Declare the positional argument. Type checkers learn that only from `kw_only`."""
    return Option(help, default, is_positional=True, **more)


@dataclass_transform(kw_only_default=True, field_specifiers=(required, argument))
class Options:
    """Checked options. A subclass's docstring is its command's help.

    `declared` lists a class's options, before those that it inherits. Each value is checked by its
    kind, and then all together by the `conflicts` of the class and of each of its bases.
    """

    declared: ClassVar[dict[str, Option]] = {}
    verb: ClassVar[str]

    def __init_subclass__(cls) -> None:
        annotations = inspect.get_annotations(cls)
        declared = {
            name: value.annotated(name, annotations[name])
            for name, value in vars(cls).items()
            if isinstance(value, Option)
        }
        for base in cls.__bases__:
            for name, inherited in getattr(base, "declared", {}).items():
                declared.setdefault(name, inherited)
        cls.declared = dict(sorted(declared.items(), key=lambda item: not item[1].is_positional))

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._given = given = self._bind(arguments, keywords)
        for name, declared in self.declared.items():
            value = given.get(name, declared.default)
            if value is REQUIRED:
                raise KeywordError(f"{self.verb} needs `{name}=`. {declared.help}")
            is_absent = value is None and declared.default is None
            vars(self)[name] = (
                declared.kind.absent() if is_absent else declared.kind.check(value, name)
            )
        for cls in reversed(type(self).__mro__):
            conflicts = vars(cls)["conflicts"](self) if "conflicts" in vars(cls) else {}
            for message, applies in conflicts.items():
                if applies:
                    raise UsageError(message)

    def conflicts(self) -> Conflicts:
        return {}

    def gives(self, *names: str) -> bool:
        """Tell whether the caller gave any of these a value, which may be 0."""
        values = (self._given.get(name) for name in names)
        return any(value is not None and value is not False for value in values)

    def gives_only(self, names: set[str]) -> bool:
        """Tell whether every other option has its default, because the caller left it out."""
        return names.issuperset(self._given)

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        for name in sorted(keywords.keys() - self.declared.keys()):
            import difflib

            near = difflib.get_close_matches(name, self.declared, n=1)
            remedy = f"Did you mean `{near[0]}=`?" if near else f"It has {list(self.declared)}."
            raise KeywordError(f"{self.verb} has no option {name!r}. {remedy}")
        if not arguments:
            return keywords
        first = next(iter(self.declared.values()))
        if len(arguments) > first.is_positional or first.name in keywords:
            place = f"takes `{first.name}=` once, and " if first.is_positional else ""
            raise KeywordError(f"{self.verb} {place}needs a keyword for each option.")
        return {first.name: arguments[0], **keywords}


def takes(
    options: Callable[Keywords, Checked],
) -> Callable[[Callable[[Checked], Returned]], Callable[Keywords, Returned]]:
    """Turn a function of checked options into one of their keywords, documented as its `Args`."""
    declared = typing.cast(type[Options], options).declared.values()

    def decorate(body: Callable[[Checked], Returned]) -> Callable[Keywords, Returned]:
        @functools.wraps(body, assigned=("__module__", "__name__", "__qualname__"))
        def function(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Returned:
            return body(options(*arguments, **keywords))

        parameters = [each.parameter for each in declared]
        vars(function)["__signature__"] = inspect.signature(body).replace(parameters=parameters)
        indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
        lines = [textwrap.fill(f"{o.name}: {o.description}", 92, **indents) for o in declared]
        opening, heading, rest = (inspect.getdoc(body) or "").partition("Returns:")
        function.__doc__ = "\n".join([f"{opening}Args:", *lines, "", heading + rest])
        return function

    return decorate


def _read_annotation(annotation: Any) -> tuple[Any, Kind]:
    """Return the type that a caller may give, and the kind."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        accepts, kind = _read_annotation(parts[0])
        return accepts | None, kind
    if origin is Literal:
        return annotation, choice(parts)
    if origin is Annotated:
        is_converted = typing.get_origin(parts[0]) is Converted
        return typing.get_args(parts[0])[0] if is_converted else parts[0], parts[-1]
    assert annotation is bool, f"{annotation} has no kind"
    return bool, SWITCH
