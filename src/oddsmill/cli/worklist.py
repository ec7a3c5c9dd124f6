"""Print what `worklist` wrote. No record is shown."""

from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import facts_of, tell_remarks
from oddsmill.results.result import Result


def show(result: Result, output: Output) -> int:
    summary = result.summary
    new = summary["newly_flagged"]
    ranked = "of the highest risks" if new is None else f"of {new:,} newly flagged records"
    line = (
        f"Listed {summary['ranked']:,} {ranked}, and {summary['listed_set_aside']:,} records that "
        f"were set aside, from the run of {summary['started']}.\nWorklist: {output.out}"
    )
    output.summarise(lambda: facts_of(result, output), lambda: print(line))
    tell_remarks(result, output)
    return 0
