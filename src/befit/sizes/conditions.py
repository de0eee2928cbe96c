"""What to do with a comparison that the sizes leave undecided."""

from befit.sizes.expressions import Condition, NeedsNumber, evaluate, is_open, symbols_in
from befit.sizes.facts import Restart, current_facts, has_facts


def surely(holds: object) -> bool:
    return type(holds) is not Condition and bool(holds)


def possibly(holds: object) -> bool:
    return type(holds) is Condition or bool(holds)


def assume(holds: object) -> bool:
    """Whether it can hold. If so, the code that is being compiled is only for the sizes at which it does."""
    if type(holds) is Condition:
        current_facts().assumed[holds.margin] = None
    return possibly(holds)


def expect(holds: object) -> bool:
    """For what an op needs of its operands. That is assumed when the op is first met, and known from then on."""
    if type(holds) is Condition and (facts := current_facts()).is_learning:
        facts.expected[holds.margin] = None
    return possibly(holds)


def unify(first: int, second: int) -> bool:
    """Whether two dimensions can be equal. While facts are learnt, the simpler then stands for both."""
    facts = current_facts()
    if first == second or not is_open(first, second):
        return first == second
    if facts.is_stale:  # types from before the last facts are still about
        names = {repr(old): new for old, new in facts.same.items() if symbols_in(old) == {repr(old)}}
        first, second = facts.shape(tuple(evaluate(size, names) for size in facts.shape((first, second))))
        if first == second or not is_open(first, second):
            return first == second
    for size, other in (first, second), (second, first):
        # The length of `x[:1]` is `min(n, 1)`. Beside a longer one, it is meant to be 1 and to broadcast.
        if facts.is_learning and is_open(size) and surely(size <= 1) and not surely(other <= 1):
            unify(size, 1)
            raise Restart  # at once, or what follows would learn that the longer one is 1 too
    if not (possibly(first >= second) and possibly(first <= second)):
        return False
    if not facts.is_learning:
        if not has_facts():  # a file is being read, whose entry checks at each call that the two are equal
            return True
        raise NeedsNumber(first, second)
    age = {name: at for at, name in enumerate(facts.typical)}
    kept, dropped = sorted(
        (first, second),
        key=lambda x: (max((age.get(name, len(age)) for name in symbols_in(x)), default=-1), len(repr(x)), repr(x)),
    )
    if dropped in facts.same:
        raise NeedsNumber(first, second)
    if repr(dropped) in facts.typical:  # an argument's size, which no type will have any more
        facts.same = {old: evaluate(new, {repr(dropped): kept}) for old, new in facts.same.items()}
    facts.same = {old: kept if new == dropped else new for old, new in facts.same.items()} | {dropped: kept}
    facts.is_stale = True
    return True
