from argparse import Namespace

from bench import api
from bench.console import show


def command(arguments: Namespace) -> int:
    checks = api.check(plugin=arguments.plugin)
    for row in checks.to_dict("records"):
        show(f"{'ok' if row['passed'] else 'FAILED':6}  {row['name']}: {row['check']}")
        if not row["passed"]:
            show(f"{'':6}  {row['advice']}")
    return 0 if checks["passed"].all() else 1
