from argparse import Namespace

from bench import api


def command(arguments: Namespace) -> int:
    api.clean(arguments.folder, dry_run=arguments.dry_run)
    return 0
