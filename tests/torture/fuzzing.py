"""One target under atheris: python -m tests.torture.fuzzing TARGET FOLDER [libFuzzer's options, or inputs to replay]"""

import collections
import json
import random
import sys
import time
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[2]


def main():
    name, folder, options = sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:]
    # Tracing the storage layers as well would slow each run, and tell little about the parsers.
    files = [file for layer in ("engine", "rows") for file in ROOT.glob(f"sessiondb/{layer}/*.py")]
    untraced = [f"sessiondb.{file.parent.name}.{file.stem}" for file in files]
    with atheris.instrument_imports(include=["sessiondb", "tomllib"], exclude=untraced):
        import tomllib  # noqa: F401

        from tests.torture.fuzz_targets import TARGETS
    from tests.torture.mutating import Mutator

    (work := folder / "work").mkdir(parents=True, exist_ok=True)
    target, counts = TARGETS[name](work), {"accepted": 0, "refused": 0}
    seeds, lately_accepted = target.seeds(), collections.deque(maxlen=200)
    mutator = Mutator(seeds, target.toml)

    def attempt(content):
        if accepted := target(content):
            lately_accepted.append(content)
        counts["accepted" if accepted else "refused"] += 1
        # Each time, as libFuzzer exits without returning to Python.
        (folder / "counts.json").write_text(json.dumps([counts, time.process_time()]))

    def mutate(content, longest, seed):
        rng = random.Random(seed)
        # The corpus fills up with files that are refused early, and few of their offspring get any further.
        if rng.random() < 0.6:
            content = rng.choice(rng.choice((seeds, lately_accepted or seeds)))
        return atheris.Mutate(content, longest) if rng.random() < 0.1 else mutator.mutate(content, rng)[:longest]

    atheris.Setup([sys.argv[0], *options], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
