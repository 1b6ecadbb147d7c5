"""`rinr serve` as its clients meet it: many conversations at once, the delay that it adds, and a whole circle."""

import argparse
import tempfile
from pathlib import Path

from figures import show
from workspace import batching, circle, latency

CASES = {"latency": latency.measure, "batching": batching.measure, "circle": circle.measure}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one flat JSON object")
    parser.add_argument("--case", action="append", choices=CASES, help="only these; the circle runs only if named")
    parser.add_argument("--keep", type=Path, help="a folder to leave the runs in")
    options, figures = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(exist_ok=True)
        for case in options.case or ("latency", "batching"):
            figures |= CASES[case](folder)
    show(figures, options.json)


if __name__ == "__main__":
    main()
