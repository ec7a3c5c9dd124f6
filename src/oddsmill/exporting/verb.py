"""`oddsmill.export`."""

import importlib
import re
from collections.abc import Callable

from oddsmill.errors import UsageError
from oddsmill.exporting.shipment import Shipment
from oddsmill.options.declaring import takes
from oddsmill.options.results import ExportOptions
from oddsmill.sources.databases.addresses import address_in
from oddsmill.sources.objects.addresses import is_address
from oddsmill.system.classes import dataclass

# Each kind of target: its module in this package, how `to` is written for it, and the test of that.
# The first that fits is taken. Its module has `write(shipment, options)`, which writes all the rows
# or none. It returns the target's name, with no secret in it, and whether the run was new there.
TARGETS: list[tuple[str, str, Callable[[str], object]]] = [
    ("to_database", "sqlite:///PATH or postgresql://HOST/DATABASE", address_in),
    ("to_objects", "a folder at s3://, gs:// or abfss://", is_address),
    # An address that is mistyped, or a connection's keywords, must not become a folder.
    ("to_delta", "a Delta table's local folder", lambda to: not re.match(r"[^/]*[:=]|.*://", to)),
]


@dataclass(frozen=True)
class Export:
    """What `export` did. `added` is 0 if the target held the run already."""

    target: str
    run: str
    model_digests: dict[str, str | None]  # by their columns
    rows: int
    added: int


@takes(ExportOptions)
def export(options: ExportOptions) -> Export:
    """Add a result's rows to a target, all or none, with the run and the model's digest.

    A run that the target holds already is not added again.

    Returns:
        An `Export`, with the `target`, the `run`, its `rows`, and how many were `added`.

    Example:
        >>> _ = oddsmill.simulate_registry(100, out="records")
        >>> [oddsmill.export("records", to="sqlite:///clinic.db").added for _ in range(2)]
        [100, 0]
    """
    module = next((module for module, _, fits in TARGETS if fits(options.to)), None)
    if module is None:
        raise UsageError(f"`to=` must be {', or '.join(form for _, form, _ in TARGETS)}.")
    shipment = Shipment(options.folder, options.result_table)
    target, is_new = importlib.import_module(f"oddsmill.exporting.{module}").write(
        shipment, options
    )
    added = shipment.rows if is_new else 0
    return Export(target, shipment.run, shipment.digests, shipment.rows, added)
