"""A statement is shown without its values."""

import pytest

from proxydeck.model.tables.secrets import quoted


@pytest.mark.parametrize("comment", ["", "--\n", "-- don't\n", "/* ' */"])
def test_no_comment_hides_a_value(comment):
    shown = quoted(f"{comment}SET PASSWORD = 'pw-moss-1'")
    assert "SET PASSWORD" in shown and "pw-moss" not in shown
