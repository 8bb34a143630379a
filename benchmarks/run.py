"""python benchmarks/run.py [NAME ...]: each benchmark in a process of its own. Exits with 1 if a target is missed."""

import subprocess
import sys
from pathlib import Path

NAMES = (
    "writers",
    "frameworks",
    "checkpoints",
    "adk",
    "conversations",
    "providers",
    "strands_turns",
    "commands",
    "scale",
    "costs",
    "recovery",
    "history",
    "organising",
    "searching",
    "relevance",
    "usage",
    "following",
    "importing",
    "policy",
    "postgres",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    statuses = []
    for name in sys.argv[1:] or NAMES:
        print(f"## {name}\n", flush=True)
        statuses.append(subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode)
        print()
    sys.exit(any(statuses))
