"""What a reader must know before quoting an area."""

from collections.abc import Iterator

from oddsmill.model.estimates import Estimate


def reversed_direction(name: str, area: float) -> str:
    return (
        f"The ROC area of {name!r} is {area:.4g}, below 0.5: its higher values go with controls. "
        "The direction is never guessed, so check the score's sign and the outcome's coding."
    )


def area_warnings(name: str, area: Estimate) -> Iterator[str]:
    if area.value < 0.5:
        yield reversed_direction(name, area.value)


def area_notes(name: str, area: Estimate, by_patient: bool) -> Iterator[str]:
    if area.se != area.se:
        units = "patients with cases and two with controls" if by_patient else "of each class"
        yield f"{name!r} has no intervals or tests, which need at least two {units}."
    elif area.se == 0:
        yield (
            f"{name!r} is constant or separates the classes completely, so its intervals have no "
            "width. They understate the uncertainty."
        )
