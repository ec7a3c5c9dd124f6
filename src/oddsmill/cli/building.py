"""Build the commands from the declarations of their options."""

import collections
import os
import warnings
from collections.abc import Callable
from typing import Any

import click

import oddsmill
from oddsmill.cli.commands import COMMANDS, load
from oddsmill.cli.flags import as_flags, spelling
from oddsmill.cli.output import Output
from oddsmill.cli.process import resume_collecting
from oddsmill.errors import (
    HeldError,
    OddsmillError,
    ResultWarning,
    SetAsideWarning,
    without_passwords,
)
from oddsmill.options.declaring import REQUIRED, Option
from oddsmill.system.paths import DATA
from oddsmill.version import __version__

HELP = """Label records, fit logistic risk models, score with them, and report. Start with the demo.

Exit status: 0 done; 1 failed, nothing published; 2 wrong usage; 3 published, but some rows were
set aside; 4 held for `oddsmill accept`, nothing published.
"""
# Every command has these, whether or not its function does.
PRINTING = {
    "json": Option("Print the summary as JSON.", False).annotated("json", bool),
    "quiet": Option("Print only warnings and errors.", False).annotated("quiet", bool),
}


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of the work, and not of the alphabet."""
        return list(self.commands)


def build_app(first_word: str = "") -> click.Group:
    """Return the program. If `first_word` names a command, no other is built."""
    version = _printing_switch("--version", "Show the version", lambda: f"oddsmill {__version__}")
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    app = Program(help=HELP, params=[version], context_settings=settings)
    simulate = Program("simulate", help="Draw synthetic records, or simulate studies.")
    for verb in [verb for verb in COMMANDS if verb.split()[0] == first_word] or COMMANDS:
        (simulate if " " in verb else app).add_command(Verb(verb))
    if simulate.commands:
        app.add_command(simulate)
    return app


class Verb(click.Command):
    def __init__(self, verb: str) -> None:
        self.verb, self.options = verb, COMMANDS[verb].load_options()
        self.offered = sorted(
            (each for each in (self.options.declared | PRINTING).values() if each.flag is not None),
            key=_place_in_help,
        )
        parameters = [_parameter(option, verb) for option in self.offered]
        if verb == "import":
            help = "Print the R function that exports a glm or lrm,"
            parameters.append(_printing_switch("--r-function", help, _r_function))
        super().__init__(verb.split()[-1], params=parameters, help=self.options.__doc__)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse an option that is given twice, of which the parser would keep the last value."""
        # The parser empties the list that it is given.
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in collections.Counter(given).items():
            if count > 1 and not option.multiple:
                names = " or ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} is given {count} times, and cannot repeat. Give it once.")
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # It quotes a stray argument, which may be an address.
            raise click.UsageError(without_passwords(error.format_message()), ctx) from None

    def invoke(self, ctx: click.Context) -> None:
        given = {option.name: _read(option, ctx) for option in self.offered}
        keywords = {k: v for k, v in given.items() if k in self.options.declared and v is not None}
        try:
            ctx.exit(_run(Output(self.verb, keywords, given["json"], given["quiet"])))
        except OddsmillError as error:
            error.args = (as_flags(str(error), self.verb),)
            raise


def _place_in_help(option: Option) -> tuple[bool, ...]:
    is_needed = option.is_positional or option.command_default is REQUIRED
    return not is_needed, option.name not in ("model", "risk"), option.name in PRINTING


def _printing_switch(flag: str, help: str, text: Callable[[], str]) -> click.Option:
    """Return a switch that prints a text in place of running the command."""

    def show(ctx: click.Context, _: object, wanted: bool) -> None:
        if wanted:
            print(text().rstrip("\n"))
            ctx.exit()

    return click.Option(
        [flag], is_flag=True, is_eager=True, callback=show, help=f"{help} and exit."
    )


def _r_function() -> str:
    return (DATA / "export_glm.R").read_text()


def _parameter(option: Option, verb: str) -> click.Parameter:
    default, repeats, flag = option.command_default, option.kind.repeats, option.flag or ""
    help = f"{option.help} May repeat." if repeats and flag else option.help
    help += f"  [default: {option.printed_default}]" if option.printed_default else ""
    if option.accepts is bool:
        flags = [f"{flag}/--no-{flag[2:]}" if default else flag, option.name]
        return click.Option(flags, is_flag=True, default=default, help=as_flags(help, verb))
    common: dict[str, Any] = {"required": default is REQUIRED, "help": as_flags(help, verb)}
    if flag:
        return click.Option([flag, option.name], multiple=repeats, metavar=option.metavar, **common)
    metavar = option.metavar if default is REQUIRED else f"[{option.metavar}]"
    metavar += "..." if repeats else ""
    return click.Argument([option.name], nargs=-1 if repeats else 1, metavar=metavar, **common)


def _read(option: Option, ctx: click.Context) -> Any:
    """Return a keyword's value, from what the parser gave."""
    if isinstance(given := ctx.params[option.name], bool):
        return given
    words = [given] if isinstance(given, str) else given
    try:
        return option.kind.read(words) if words else option.command_default
    except ValueError as error:
        raise click.BadParameter(str(error), ctx, param_hint=f"'{spelling(option)}'") from None


def _run(output: Output) -> int:
    command, keywords = COMMANDS[output.verb], output.keywords
    if output.verb == "demo":
        # Its function prints the steps, which must not be mixed with the JSON.
        keywords["quiet"] |= output.as_json
    if (workers := keywords.get("workers", 0)) > 0:
        # Polars fixes the size of its pool when it is imported.
        os.environ.setdefault("POLARS_MAX_THREADS", str(min(workers, os.cpu_count() or 1)))
    function, show = getattr(oddsmill, command.function), load(f"cli.{command.show}")
    resume_collecting()
    with warnings.catch_warnings():
        # They are printed from the summary.
        warnings.simplefilter("ignore", SetAsideWarning)
        warnings.simplefilter("ignore", ResultWarning)
        try:
            result = function(**keywords)
        except HeldError as held:
            result = held.result
    return int(show(result, output))
