import math

import pytest

from oddsmill.results import journal


@pytest.mark.parametrize("text", ["plain", "two\nlines, é ", "not UTF-8: \udc80"])
def test_a_line_gives_back_its_text_and_numbers_exactly(tmp_path, text):
    entry = {text: [text, 2**90 + 1, 0.1 + 0.2, 5e-324, 1.0, math.inf, None, True]}
    for _ in range(2):
        journal.append(tmp_path / "journal", entry)
    assert repr(list(journal.entries(tmp_path / "journal"))) == repr([entry, entry])
