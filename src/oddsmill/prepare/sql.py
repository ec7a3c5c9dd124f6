"""Parse a SQL expression into a tree. What this grammar lacks, no expression can do.

Polars' own parser would take aggregates, subqueries and tables, and gives no tree to check.
Messages quote names and never literals, which may be ids.
"""

import datetime
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, NoReturn

from oddsmill.errors import UsageError
from oddsmill.system.classes import dataclass

TOKEN = re.compile(
    r"""(?P<gap>\s+|--[^\n]*)|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"""
    r"""|(?P<text>'(?:[^']|'')*')|(?P<quoted>"(?:[^"]|"")+")|(?P<word>[^\W\d]\w*)"""
    r"""|(?P<sign><=|>=|<>|!=|==|\|\||::|[-+*/%^=<>(),])|(?P<other>.)""",
    re.DOTALL,
)
LONGEST, DEEPEST = 1 << 20, 100
# How tightly each operator binds.
POWERS = {
    name: power
    for power, names in enumerate(
        ["or", "and", "", "is", "= != < <= > >= not in between like ilike", "||", "+ -", "* / %"],
        1,
    )
    for name in names.split()
} | {"^": 10, "::": 11}
NOT, MINUS = 3, 9
SPELLINGS = {"<>": "!=", "==": "="}
SYNONYMS = {
    **{"ifnull": "coalesce", "pow": "^", "power": "^", "mod": "%"},
    "ceiling": "ceil",
    "substring": "substr",
    "char_length": "length",
}
TYPES = {
    name: kind
    for kind, names in {
        "number": "double float real",
        "integer": "integer int bigint smallint",
        "text": "text varchar string",
        "date": "date",
        "timestamp": "timestamp datetime",
        "flag": "boolean bool",
    }.items()
    for name in names.split()
}
UNITS = {"year": "y", "month": "mo", "week": "w", "day": "d"}
CONSTANTS = {"true": True, "false": False, "null": None}
CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
OF_QUERIES = {"select", "from", "with", "over", "exists"}
NO_OPERANDS = {*OF_QUERIES, *POWERS, "when", "then", "else", "end", *SPELLINGS, *"),"}
NO_OPERANDS -= {"not", "+", "-"}


@dataclass(eq=False)
class Node:
    """An operation on `args`. A "column" or a "literal" has none, and its name or `value`."""

    op: str
    args: tuple["Node", ...] = ()
    value: Any = None
    label: str = ""  # for messages, if it is a whole expression
    columns: frozenset[str] = field(init=False)  # all that it reads
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        own = [self.value] if self.op == "column" else []
        self.columns = frozenset(own).union(*(arg.columns for arg in self.args))
        self.depth = 1 + max((arg.depth for arg in self.args), default=0)
        if self.depth > DEEPEST:
            raise UsageError(f"An expression is nested over {DEEPEST} deep, the limit.")

    def walk(self, seen: set["Node"] | None = None) -> Iterator["Node"]:
        seen = set() if seen is None else seen
        if self not in seen:
            seen.add(self)
            yield self
            for arg in self.args:
                yield from arg.walk(seen)

    @functools.cached_property
    def carried(self) -> frozenset[str]:
        """The columns whose cells can become its value as they are."""
        if self.op == "column":
            return self.columns
        results = {
            **dict.fromkeys(("same", "coalesce", "trim"), self.args),
            "nullif": self.args[:1],
            "case": self.args[1::2] + self.args[-1:],
        }
        return frozenset[str]().union(*(arg.carried for arg in results.get(self.op, ())))

    def bound(self, resolve: Callable[[str], "Node"], done: dict["Node", "Node"]) -> "Node":
        """Return the tree with each column replaced by what its name stands for."""
        if self.op == "column":
            return resolve(self.value)
        if self not in done:
            args = tuple(arg.bound(resolve, done) for arg in self.args)
            done[self] = Node(self.op, args, self.value, self.label)
        return done[self]


def literal(value: Any) -> Node:
    return Node("literal", value=value)


def without_literals(sql: str) -> str:
    """Return the expression with ? for each number and text, and with no comments."""
    shown = {"number": "?", "text": "?", "gap": " "}
    return TOKEN.sub(lambda token: shown.get(token.lastgroup or "", token[0]), sql).strip()


class Parser:
    def __init__(self, sql: str, label: str, functions: dict[str, range]) -> None:
        """`functions` are those allowed, each with the numbers of arguments that it takes."""
        self._label, self._functions, self._at = label, functions, 0
        if len(sql) > LONGEST:
            self._refuse(f"it is over {LONGEST:,} characters long, the limit")
        self._tokens = [t for t in TOKEN.finditer(sql) if t.lastgroup != "gap"]

    def parse(self) -> Node:
        try:
            node = self._expression()
        except RecursionError:
            self._refuse(f"it is nested over {DEEPEST} deep, the limit")
        self._expect("")
        return Node("same", (node,), label=self._label)

    def _refuse(self, cause: str) -> NoReturn:
        raise UsageError(f"In {self._label}, {cause}.") from None

    def _unexpected(self, wanted: str) -> NoReturn:
        if self._next in OF_QUERIES:
            self._refuse(f"{self._next.upper()} is not allowed: it sees one row at a time")
        if not self._next:
            self._refuse(f"{wanted} is missing at the end")
        self._refuse(f"{wanted} should come at character {self._tokens[self._at].start() + 1}")

    @property
    def _next(self) -> str:
        return self._tokens[self._at][0].lower() if self._at < len(self._tokens) else ""

    def _takes(self, word: str) -> bool:
        self._at += (found := self._next == word)
        return found

    def _expect(self, word: str) -> None:
        if not self._takes(word):
            self._unexpected(repr(word.upper()) if word else "an operator or the end")

    def _choice(self, choices: Any) -> str:
        if (word := self._next) not in choices:
            self._unexpected(f"one of {', '.join(choices).upper()}")
        self._at += 1
        return word

    def _expression(self, least: int = 0) -> Node:
        left = self._operand()
        while (power := POWERS.get(op := SPELLINGS.get(self._next, self._next), 0)) > least:
            self._at += 1
            is_negated = op == "not" or (op == "is" and self._takes("not"))
            op = self._choice(["in", "between", "like", "ilike"]) if op == "not" else op
            left = self._infix(op, left, power)
            left = Node("not", (left,)) if is_negated else left
        return left

    def _infix(self, op: str, left: Node, power: int) -> Node:
        if op == "::":
            return self._cast(left)
        if op == "is":
            word = self._choice([*CONSTANTS, "distinct"])
            if word == "distinct":
                self._expect("from")
                return Node("distinct", (left, self._expression(power)))
            return Node("not", (Node("distinct", (left, literal(CONSTANTS[word]))),))
        if op == "in":
            self._expect("(")
            items = self._arguments()
            if {(item.op, type(item.value)) for item in items} in (
                {("literal", kind)} for kind in (int, float, str, datetime.date)
            ):
                return Node("in", (left, literal([item.value for item in items])))
            return Node("or", tuple(self._compared("=", left, item) for item in items))
        right = self._expression(power)
        if op == "between":
            self._expect("and")
            low, high = self._compared(">=", left, right), self._expression(power)
            return Node("and", (low, self._compared("<=", left, high)))
        if op in ("and", "or") and left.op == op:
            return Node(op, (*left.args, right))
        return self._compared(op, left, right) if power == POWERS["="] else Node(op, (left, right))

    def _compared(self, op: str, *sides: Node) -> Node:
        if any(side.op == "literal" and side.value is None for side in sides):
            self._refuse("a comparison with NULL is never true. Write IS NULL or IS NOT NULL")
        return Node(op, sides)

    def _arguments(self) -> list[Node]:
        items = [self._expression()]
        while self._takes(","):
            items.append(self._expression())
        self._expect(")")
        return items

    def _cast(self, operand: Node) -> Node:
        kind = TYPES[self._choice(TYPES)]
        self._takes("precision")
        return Node("cast", (operand,), kind)

    def _operand(self) -> Node:
        word, token = self._next, self._tokens[self._at] if self._next else None
        if not token or token["other"] or word in NO_OPERANDS:
            self._unexpected("a value")
        self._at += 1
        if token["number"]:
            if word.isdigit() and (len(word) > 19 or int(word) >= 1 << 63):
                self._refuse("an integer is too long. If it is an id, put it in single quotes")
            return literal(int(word) if word.isdigit() else float(word))
        if token["text"] or token["quoted"]:
            text = token[0][1:-1].replace(2 * word[0], word[0])
            return literal(text) if token["text"] else Node("column", value=text)
        if word == "(":
            inside = self._expression()
            self._expect(")")
            return inside
        if word in ("-", "+"):
            signed, sign = self._expression(MINUS), int(word + "1")
            is_number = signed.op == "literal" and type(signed.value) in (int, float)
            return literal(sign * signed.value) if is_number else Node("*", (literal(sign), signed))
        if word == "not":
            return Node("not", (self._expression(NOT),))
        if word == "case":
            return self._case()
        if word in CLOCKS:
            self._refuse(f"{word.upper()} would change from night to night. Write the date")
        if word in ("date", "timestamp", "interval") and self._next.startswith("'"):
            return self._typed_literal(word)
        if self._takes("("):
            return self._call(SYNONYMS.get(word, word))
        return literal(CONSTANTS[word]) if word in CONSTANTS else Node("column", value=token[0])

    def _case(self) -> Node:
        """Its arguments are conditions and results in turn, and then the result for the rest."""
        subject, args = None if self._next == "when" else self._expression(), list[Node]()
        while self._takes("when"):
            condition = self._expression()
            self._expect("then")
            condition = self._compared("=", subject, condition) if subject else condition
            args += [condition, self._expression()]
        if not args:
            self._unexpected("'WHEN'")
        args.append(self._expression() if self._takes("else") else literal(None))
        self._expect("end")
        return Node("case", tuple(args))

    def _typed_literal(self, kind: str) -> Node:
        text, self._at = self._tokens[self._at][0][1:-1].strip(), self._at + 1
        if kind == "interval":
            text = f"{text} {self._choice(UNITS)}" if text.isdigit() else text.lower()
            if not (found := re.fullmatch(rf"([0-9]{{1,4}}) *({'|'.join(UNITS)})s?", text)):
                self._refuse(f"an interval is like '6 months': up to 9999 of {', '.join(UNITS)}")
            return Node("interval", value=found[1] + UNITS[found[2]])
        try:
            moment = (datetime.date if kind == "date" else datetime.datetime).fromisoformat(text)
        except ValueError:
            moment = None
        if moment is None or getattr(moment, "tzinfo", None):
            self._refuse("a date is like '2026-01-31', and a timestamp like '2026-01-31 14:30:00'")
        return literal(moment)

    def _call(self, name: str) -> Node:
        if name in ("cast", "try_cast"):
            operand = self._expression()
            self._expect("as")
            node = self._cast(operand)
            self._expect(")")
            return node if name == "cast" else Node("try", (node.args[0], node))
        if name in ("extract", "date_part"):
            quote = "'" * (name == "date_part")
            part = self._choice([quote + p + quote for p in ("year", "quarter", "month", "day")])
            self._expect("," if quote else "from")
            name = part.strip("'")
        if name == "log":
            self._refuse("log has two meanings. Write ln or log10")
        if name not in self._functions:
            self._refuse(
                f"{name} is not allowed. An expression sees one row at a time, gives the same "
                "result every night, and may call "
                + ", ".join(sorted(filter(str.isidentifier, self._functions)))
            )
        if len(args := self._arguments()) not in self._functions[name]:
            self._refuse(f"{name} does not take {len(args)} arguments")
        return Node("case" if name == "if" else name, tuple(args))
