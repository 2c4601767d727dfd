import argparse
import json
from importlib import import_module
from pathlib import Path

from benchmark.inputs import Inputs

SUITES = (
    "building",
    "sources",
    "objects",
    "reading",
    "loading",
    "scaling",
    "recipes",
    "frameworks",
    "annotated",
    "richer",
    "cold",
    "streaming",
    "beyond_memory",
    "scale",
    "looking",
    "floors",
    "gpu",
)

parser = argparse.ArgumentParser(prog="scripts/benchmark.sh", description="Prints one table for each suite.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; default: all")
parser.add_argument("--photos", type=Path, required=True, help="a folder of web-sized JPEG photos")
parser.add_argument("--large", type=Path, help="a folder of JPEG photos of about 10 MP")
parser.add_argument("--work", type=Path, default=Path(".bench/work"), help="for inputs, outputs and results")
parser.add_argument("--scale", type=float, default=1, help="multiplies the number of images; raise it on many cores")
parser.add_argument("--only", default="", help="a regular expression for the rows to run")
arguments = parser.parse_args()

inputs = Inputs(arguments.photos, arguments.large, arguments.work.absolute(), arguments.scale, arguments.only)
for suite in arguments.suites or SUITES:
    print(f"\n## {suite}", flush=True)
    path = inputs.work / f"{suite}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    for row, figures in import_module(f"benchmark.{suite}").run(inputs):
        results[row] = figures
        print(
            f"{row}: " + "; ".join(f"{name} {value:,.{2 * (value < 100)}f}" for name, value in figures.items()),
            flush=True,
        )
    path.write_text(json.dumps(results, indent=1))
