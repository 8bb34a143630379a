"""python -m tests.torture [PART ...] [--seed N] [--short]"""

import argparse
import importlib
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.torture import PARTS


def run_part(name, seed, short):
    folder, start = Path(tempfile.mkdtemp(prefix=f"sessiondb-{name}-")).resolve(), time.monotonic()
    os.environ["SESSIONDB"] = str(folder / "unnamed.db")  # never the store of the person running this
    try:
        figures = importlib.import_module(f"tests.torture.{name}").run(seed, folder, long=not short)
    except Exception:
        traceback.print_exc()
        replay = f"python -m tests.torture {name} --seed {seed}{' --short' if short else ''}"
        print(f"{name} FAILED. Its files are in {folder}. To replay: {replay}", flush=True)
        return False
    shutil.rmtree(folder)
    print(f"{name} passed in {time.monotonic() - start:.0f} s")
    for what, figure in figures.items():
        print(f"  {what}: {figure:,}" if isinstance(figure, int) else f"  {what}: {figure}", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.torture")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--short", action="store_true", help="the few seconds that `make test` spends on it")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # each of many processes would compile the package anew
    print(f"seed {options.seed}", flush=True)
    passed = [run_part(name, options.seed, options.short) for name in options.parts or PARTS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
