"""Record pmvalsampsize's sizes for tests/simulation/test_records.py. It needs that package."""

import importlib.metadata
import json
from pathlib import Path

# Log-odds that are normal with this mean and deviation have this mean risk and this area.
GIVEN = {
    "lpnormal": (-2.5, 1.0),
    "prevalence": 0.1054,
    "cstatistic": 0.7494,
    "threshold": 0.1,
    "oeciwidth": 0.2,
    "csciwidth": 0.2,
    "cstatciwidth": 0.05,
    "nbciwidth": 0.1,
}


def main() -> None:
    from pmvalsampsize.pmvalsampsize import pmvalsampsize

    found = pmvalsampsize(type="b", noprint=True, **GIVEN)["results_table"]
    sizes = {row[0]: int(row[1]) for row in found if str(row[0]).startswith("Criteria")}
    content = {
        "version": importlib.metadata.version("pmvalsampsize"),
        "given": GIVEN,
        "sizes": sizes,
    }
    path = Path(__file__).parents[1] / "tests/references/validation-sizes.json"
    path.write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    main()
