"""Four agents, each a process, share one store. One is killed halfway, and another finishes its task.

    python examples/parallel_agents.py [STORE]

An agent *owns* the session that describes it, so that session ends when the agent dies. It only *claims* the
session of its task, so the task and the steps done so far stay for whoever claims it next.
"""

import argparse
import multiprocessing
import os
import shlex
import subprocess
import sys
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import sessiondb
from sessiondb import Session, Store

AGENTS, TASKS, TOTALS = "demo/agents", "demo/tasks", "demo/totals"  # scopes
TASK_NAMES = ("docs", "lexer", "parser", "tests")
STEPS = 4


def connect(path: str) -> Store:
    # Normally writers prune dead rows in passing. Here those are left, to be looked at.
    return sessiondb.connect(path, auto_prune=False)


def run_agent(path: str, task_name: str, boss: Connection) -> None:
    boss.send("ready")
    boss.recv()
    with connect(path) as db, db.claim(scope=AGENTS) as claim:  # the smallest free number
        me = claim.publish({"task": task_name}, owner=os.getpid())
        with db.open(task_name, scope=TASKS, create=True) as task:
            work(db, me, task, until=STEPS // 2)
            boss.send(me.id)
            orphan = boss.recv()
            work(db, me, task, until=STEPS)
        if orphan:
            with db.open(orphan, scope=TASKS) as task:  # its holder is dead, so there is nothing to wait for
                work(db, me, task, until=STEPS)
        me.delete()


def work(db: Store, me: Session, task: Session, *, until: int) -> None:
    totals = db.create("totals", scope=TOTALS, data={"steps": 0}, exist_ok=True)
    for step in range(len(task.pages) + 1, until + 1):
        with db.transaction():  # a step and its counts land together, or not at all
            task.pages[f"step-{step}"] = {"agent": me.id}
            task.replace({"done": step, "of": STEPS})
            totals.modify(lambda data: {"steps": data["steps"] + 1})  # every agent at once, and no update is lost


class Agent(NamedTuple):
    task: str
    process: BaseProcess
    pipe: Connection


def start_agent(path: str, task: str) -> Agent:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=run_agent, args=(path, task, theirs), daemon=True)
    process.start()
    theirs.close()  # so that an agent's failure ends our wait for it
    return Agent(task, process, ours)


def forget_last_run(path: str) -> None:
    """Only this example's own scopes, in case the store has other uses."""
    with connect(path) as db:
        for scope in (AGENTS, TASKS, TOTALS):
            for session in db.list(scope=scope, dead=True):
                session.delete()


def say(text: str) -> None:
    print(f"\n{text}", flush=True)


def sessiondb_command(path: str, *arguments: str) -> None:
    say(f"$ sessiondb {shlex.join(arguments)}")
    subprocess.run([sys.executable, "-m", "sessiondb", "--db", path, *arguments], check=True)


def demonstrate(path: str) -> None:
    forget_last_run(path)
    agents = [start_agent(path, task) for task in TASK_NAMES]
    for agent in agents:
        agent.pipe.recv()
    for agent in agents:
        agent.pipe.send("go")
    numbers = {agent: agent.pipe.recv() for agent in agents}
    say(f"1. {len(agents)} agents started at once. Each took a number and a task, and is halfway through it.")
    sessiondb_command(path, "list")

    victim, heir, *others = agents
    victim.process.kill()
    victim.process.join()
    say(f"2. Agent {numbers[victim]} (pid {victim.process.pid}) was killed while it held the task {victim.task!r}.")
    sessiondb_command(path, "claims")

    heir.pipe.send(victim.task)
    for agent in others:
        agent.pipe.send(None)
    for agent in (heir, *others):
        agent.process.join()
        if agent.process.exitcode:
            sys.exit(f"agent {numbers[agent]} failed")
    say(f"3. Agent {numbers[heir]} took over the claim on {victim.task!r}, and went on from the last step stored.")
    sessiondb_command(path, "show", victim.task, "--scope", TASKS)

    say(f"4. The other agents finished and left. What agent {numbers[victim]} could not clear away is pruned.")
    sessiondb_command(path, "prune", "--scope", AGENTS)
    sessiondb_command(path, "list")

    query = f"SELECT id, name, value FROM v_pages WHERE scope = '{TASKS}' ORDER BY id, name"
    say("The store is an ordinary SQLite file. To see who did each step:")
    say(f'sqlite3 -readonly -header -column {shlex.quote(path)} "{query}"')


def main() -> None:
    default = Path(__file__).resolve().parent.parent / "scratch" / "agents.db"
    parser = argparse.ArgumentParser(description="Run agents in parallel on one store, and kill one of them.")
    parser.add_argument("store", nargs="?", type=Path, default=default, help="by default scratch/agents.db")
    try:
        demonstrate(str(parser.parse_args().store.expanduser().resolve()))
    except sessiondb.SessionDBError as error:
        sys.exit(f"parallel_agents: {error}")


if __name__ == "__main__":
    main()
