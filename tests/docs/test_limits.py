import re

from befit import limits
from tests.docs.pages import ROOT


def test_the_page_has_every_limit_once_and_with_its_value():
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) \|", (ROOT / "docs/limits.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted((name, f"{value:,}") for name, value in vars(limits).items() if name.isupper())
