from argparse import Namespace

from bench import api


def command(arguments: Namespace) -> int:
    api.new_method(arguments.name, output=arguments.output)
    return 0
