"""Choosing rules by name, by code or by the start of a code."""

from collections.abc import Iterable

from protolint.rules import all_rules
from protolint.wording import closest, quoted

# The names of rules, each with how narrowly it was picked: `W101` is narrower than `W`.
Selection = dict[str, int]


def read_selection(selectors: Iterable[str]) -> Selection:
    """Raises ValueError for a selector that picks no rule."""
    rules = all_rules()
    selection: Selection = {}
    for selector in selectors:
        prefix = (
            "" if selector == "ALL" else rules[selector].code if selector in rules else selector
        )
        picked = [name for name, rule in rules.items() if rule.code.startswith(prefix)]
        if not picked or not selector:
            near = closest(selector, [*rules, *(rule.code for rule in rules.values())], 0.8)
            hint = f"did you mean `{near}`?" if near else "`protolint rule` lists them all"
            raise ValueError(f"unknown rule {quoted(selector)}; {hint}")
        for name in picked:
            selection[name] = max(len(prefix), selection.get(name, 0))
    return selection


def left_out(select: Selection | None, ignore: Selection) -> set[str]:
    """Where both lists pick a rule, the narrower entry wins, and `ignore` wins a tie.

    Syntax errors need no selecting: they keep the selected rules from seeing the whole file.
    """
    if select is None:
        return set(ignore)
    unselected = {
        name
        for name, rule in all_rules().items()
        if name not in select and not rule.code.startswith("P")
    }
    return unselected | {name for name in ignore if ignore[name] >= select.get(name, 0)}
