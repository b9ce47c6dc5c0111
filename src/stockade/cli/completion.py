"""stockade completion"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"), help="the shell to write it for")


def run(options: argparse.Namespace) -> None:
    """Print a shell completion script."""
    import shtab

    print(shtab.complete(options.root, options.shell))
