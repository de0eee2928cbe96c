from befit.ir import CallSiteLocation, FileLocation, FusedLocation, NameLocation
from befit.ir.locations import error_at

LIBRARY = NameLocation("layer", FileLocation("/venv/site-packages/lib.py", (5, 1)))
FRAMEWORK = FileLocation("/usr/lib/python3/dist-packages/jit.py", (9, 1))


def test_an_error_names_the_innermost_line_of_the_users():
    users = CallSiteLocation(FileLocation("model.py", (7, 2)), FileLocation("main.py", (1, 1)))
    stack = CallSiteLocation(LIBRARY, CallSiteLocation(FRAMEWORK, users))
    for location in stack, FusedLocation((LIBRARY, stack)):
        assert str(error_at(location, "bad")) == "model.py:7:2: bad"


def test_without_a_line_of_the_users_it_names_the_innermost():
    assert str(error_at(CallSiteLocation(LIBRARY, FRAMEWORK), "bad")) == "/venv/site-packages/lib.py:5:1: bad"
