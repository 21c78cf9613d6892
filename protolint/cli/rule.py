"""`protolint rule`: one rule's page, or the list of them all."""

import argparse
import sys
from itertools import groupby

from rich.console import Console
from rich.markdown import Markdown

from protolint.errors import UsageError
from protolint.report.reference import EXAMPLE_LEGEND, FAMILIES, rule_page, rules_in_order, summary
from protolint.rules.base import Rule
from protolint.wording import closest, quoted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", nargs="?", metavar="NAME|CODE", help="such as zero-weights or W101")


def run(args: argparse.Namespace) -> int:
    rules = rules_in_order()
    if args.rule is None:
        _list(rules)
        return 0
    page = f"{rule_page(_find(args.rule, rules))}\n\n{EXAMPLE_LEGEND}"
    if sys.stdout.isatty():
        Console().print(Markdown(page, code_theme="ansi_dark"))
    else:
        print(page)
    return 0


def _list(rules: list[Rule]) -> None:
    width = max(len(rule.name) for rule in rules)
    for letter, family in groupby(rules, key=lambda rule: rule.code[0]):
        print(FAMILIES[letter])
        for rule in family:
            print(f"  {rule.code}  {rule.name:{width}}  {rule.severity:7}  {summary(rule.page)}")


def _find(wanted: str, rules: list[Rule]) -> Rule:
    for rule in rules:
        if wanted.lower().replace("_", "-") in (rule.name, rule.code.lower()):
            return rule
    meant = closest(wanted, (rule.name for rule in rules), cutoff=0.6)
    hint = f"did you mean `{meant}`?" if meant else "`protolint rule` lists them all"
    raise UsageError(f"there is no rule {quoted(wanted)}; {hint}")
