"""Fuzzes the importers, restore and the policy files: guided by atheris in the long run, and blindly in the short."""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

from tests.torture.fuzz_targets import TARGETS
from tests.torture.mutating import Mutator

SECONDS = 600
SHORT_COUNT = 70
# An input that hangs, or takes this much memory, fails as an exception does.
LIMITS = ["-timeout=60", "-rss_limit_mb=2048", "-max_len=32768"]


def run(seed, folder, long):
    start, figures = time.monotonic(), {}
    results = guided(seed, folder) if long else {name: blind(name, seed, folder / name) for name in TARGETS}
    for name, (count, spent) in results.items():
        assert all(count.values()), f"{name} met only one outcome: {count}"
        figures[f"{name}: executions"] = sum(count.values())
        figures |= {f"{name}: {outcome}": number for outcome, number in count.items()}
        figures[f"{name}: processor seconds"] = round(spent, 1)  # on a busy machine, far fewer than have passed
    return figures | {"seconds": round(time.monotonic() - start)}


def blind(name, seed, folder):
    (work := folder / "work").mkdir(parents=True)
    target, rng, counts = TARGETS[name](work), random.Random(seed), {"accepted": 0, "refused": 0}
    seeds, start = target.seeds(), time.process_time()
    mutator = Mutator(seeds, target.toml)
    for _ in range(SHORT_COUNT):
        content = mutator.mutate(rng.choice(seeds), rng)
        try:
            counts["accepted" if target(content) else "refused"] += 1
        except Exception as error:
            (saved := folder / "crash").write_bytes(content)
            raise AssertionError(f"{name} failed on {saved}") from error
    return counts, time.process_time() - start


def guided(seed, folder):
    fuzzers = {}
    try:
        for name in TARGETS:
            fuzzers[name] = start_fuzzer(name, seed, folder / name)
        failed = [name for name, fuzzer in fuzzers.items() if fuzzer.wait()]
    finally:
        for fuzzer in fuzzers.values():
            fuzzer.kill()
            fuzzer.wait()
    assert not failed, "\n".join(failure(name, folder / name) for name in failed)
    return {name: json.loads((folder / name / "counts.json").read_text()) for name in TARGETS}


def start_fuzzer(name, seed, folder):
    (corpus := folder / "corpus").mkdir(parents=True)
    for number, content in enumerate(TARGETS[name].seeds()):
        (corpus / f"seed-{number}").write_bytes(content)
    # To libFuzzer a seed of 0 means any.
    options = [f"-seed={seed % (2**31 - 1) + 1}", f"-max_total_time={SECONDS}", f"-exact_artifact_path={folder}/crash"]
    command = ["nice", sys.executable, "-m", "tests.torture.fuzzing", name, folder, *options, *LIMITS, corpus]
    with open(folder / "log", "wb") as log:
        return subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=log, stderr=log)


def failure(name, folder):
    log = (folder / "log").read_text(errors="replace")[-3000:]
    replay = f"python -m tests.torture.fuzzing {name} {folder} {folder}/crash"
    return f"{log}\n{name} failed on {folder}/crash. To try that input alone: {replay}"
