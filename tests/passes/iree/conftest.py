import pytest

from tests.passes.iree.forms import after, assert_same


def _spelled(text):
    """`R` stands for a resource type, and `PARTS` for the four types that one expands to."""
    return text.replace("PARTS", "R, index, index, index").replace("R", "!stream.resource<staging>")


@pytest.fixture
def check():
    """Check that passes turn one text into another. Without a second text, they must change nothing."""

    def check(passes, source, expected=None):
        assert_same(after(passes.split(), _spelled(source)), _spelled(expected or source))

    return check
