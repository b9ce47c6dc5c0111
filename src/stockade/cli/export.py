"""stockade export"""

import argparse

from stockade.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_file", metavar="MODEL", help="a model of table rows")
    parser.add_argument("-o", "--output", required=True, metavar="FILE.onnx", help="the file to write")


def run(options: argparse.Namespace) -> None:
    """Write a model as one ONNX file, which runs without Stockade."""
    from stockade.api.export import export

    export(options.model_file, options.output)
    print(f"Saved {printable(options.output)}. ONNX Runtime gives the model's own verdicts at every split.")
