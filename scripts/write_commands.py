"""Write docs/commands.md from the options' declarations. Run `python -m scripts.write_commands`."""

from pathlib import Path

import click

from oddsmill.cli.building import PRINTING, Verb
from oddsmill.cli.commands import COMMANDS
from oddsmill.cli.flags import SPAN, as_flags
from oddsmill.options import shared
from oddsmill.options.declaring import REQUIRED

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
OPENING = """\
<!-- Written by scripts/write_commands.py from src/oddsmill/options/. Edit those, and run it. -->

# Commands

This page lists every option of every command, as `oddsmill COMMAND --help` does. Each command is
also a Python function, in which `--max-rejected` is `max_rejected=`. [Options](options.md) says how
values are written in both.
"""
GUIDES = {
    "demo": "first-run.md",
    "score": "scoring.md",
    "explain": "reports.md#explain",
    "accept": "nightly.md#holding-a-night",
    "history": "history.md",
    "worklist": "worklists.md",
    "monitor": "monitoring.md",
    "verify": "nightly.md#failures",
    "export": "exporting.md",
    "fit": "fitting.md",
    "import": "importing.md",
    "evaluate": "evaluating.md",
    "sweep": "sweeping.md",
    "ingest": "ingesting.md",
    "match": "matching.md",
    "audit": "auditing.md",
    "compile": "installing.md#containers-and-clusters",
    "benchmark": "benchmarking.md",
    "report": "reports.md",
    "simulate registry": "synthetic.md",
    "simulate sweep": "simulation.md",
}
GROUPS = (shared.Reads, shared.SetsAside, shared.ChoosesFormat)
# Listed once, and only named under each command. Every command's own table has its `out`.
COMMON = {
    name: option for group in GROUPS for name, option in group.declared.items() if name != "out"
} | PRINTING


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    escaped = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def respelled(text, verb):
    return SPAN.sub(lambda span: f"`{as_flags(span[0], verb).strip('`')}`", text)


def row(option, verb):
    name, flag = option.name, option.flag
    spelled = "`" + f"{flag} {option.metavar}".strip() + "`"
    meaning, default = respelled(option.help, verb), respelled(option.printed_default, verb)
    if flag is None:
        spelled = f"`{name}=`, only in Python"
    elif option.accepts is bool and default:
        spelled, default = f"`{flag}`, `--no-{flag[2:]}`", "on"
    elif flag and flag[2:].replace("-", "_") != name:
        meaning += f" In Python it is `{name}=`."
    meaning += " May repeat." if option.kind.repeats and flag else ""
    return [spelled, meaning, "required" if option.command_default is REQUIRED else default]


def options_table(options, verb):
    return table(["option", "meaning", "default"], [row(option, verb) for option in options])


def section(verb):
    command = Verb(verb)
    only_python = [option for option in command.options.declared.values() if option.flag is None]
    own, common = [], []
    for option in command.offered + only_python:
        if option not in (COMMON.get(option.name), shared.Progress.declared["quiet"]):
            own.append(option)
        elif option.flag:
            common.append(f"`{option.flag}`")
    context = click.Context(command)
    usage = " ".join(["oddsmill", verb, *command.collect_usage_pieces(context)])
    switches = [
        f" `{parameter.opts[0]}`: {parameter.help}"
        for parameter in command.params
        if parameter.is_eager
    ]
    return [
        f"## {verb}",
        f"{command.help} [Examples and rules]({GUIDES[verb]}).",
        f"```text\n{usage}\n```",
        options_table(own, verb),
        f"[Common options](#common-options): {', '.join(common)}.{''.join(switches)}",
    ]


def render():
    contents = [
        [
            f"[`{verb}`](#{verb.replace(' ', '-')})",
            f"`{command.function}`",
            command.load_options().__doc__,
        ]
        for verb, command in COMMANDS.items()
    ]
    blocks = [
        OPENING.strip(),
        table(["command", "function", "task"], contents),
        "## Common options",
        "Many commands take these. Each section below ends with those that its command takes.",
        options_table(COMMON.values(), "score"),
        *(block for verb in COMMANDS for block in section(verb)),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
