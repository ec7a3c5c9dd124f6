import json
import os
from pathlib import Path

import hypothesis
import pytest

from tests.samples import MODEL

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
os.environ.setdefault("ODDSMILL_CACHE_DIR", str(Path(__file__).parents[1] / ".kernel_cache"))


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("ODDSMILL_TEST_DATA"):
        pytest.skip("ODDSMILL_TEST_DATA does not name a folder of public data")
    return Path(os.environ["ODDSMILL_TEST_DATA"])


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(MODEL))
    return path
