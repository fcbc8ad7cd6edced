"""A word declared missing is compared as the cells are."""

import pytest

from mercer.tables.schema.cells import without

pd = pytest.importorskip("pandas")


@pytest.mark.parametrize("word", ["not rec.", "no  data", "no\N{NO-BREAK SPACE}data", " Gone"])
def test_a_missing_word_matches_the_cell_it_was_copied_from(word):
    assert without(pd.Series([word, "red"]), [word]).isna().tolist() == [True, False]
