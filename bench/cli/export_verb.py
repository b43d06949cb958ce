from argparse import Namespace

from bench import api


def command(arguments: Namespace) -> int:
    names = "method", "output", "task", "seed", "model", "plugin", "format"
    api.export(arguments.folder, **{name: getattr(arguments, name) for name in names})
    return 0
