import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmill.sources.new_arrays import text_array


@given(st.lists(st.none() | st.text(max_size=40), min_size=1), st.data())
def test_texts_are_taken_as_from_a_list(texts, data):
    places = data.draw(st.lists(st.integers(-len(texts), len(texts) - 1)))
    array = text_array(texts, np.array(places, np.int32))
    array.validate(full=True)
    assert array.to_pylist() == [texts[place] for place in places]


@pytest.mark.parametrize("place", [-3, 2])
def test_a_place_that_no_text_has_is_refused(place):
    with pytest.raises(IndexError):
        text_array(["a", "b"], [place])
