"""As `orders`, for actors that claim and write through an integration. All five share the code of `claim()`."""

import asyncio
import contextvars

from sessiondb.integrations.openai_agents import SessionDBSession
from tests.torture.orders import explore_each
from tests.torture.stage import LEASE, NAME, Actor, describe

SHORT = {"threads": 4}
LONG = {"threads": 5, "hosts": 4}


def run(seed, folder, long):
    with asyncio.Runner() as Run.loop:
        return explore_each(folder, Run, LONG if long else SHORT)


class Run(Actor):
    """It writes from a task that began in its latest block, and that outlives it. A process has one adapter."""

    loop = None

    def begin(self):
        super().begin()
        first = self.process.actors[0]
        self.adapter = SessionDBSession(NAME, self.db) if self is first else first.adapter
        self.context, self.task = contextvars.Context(), contextvars.Context()
        self.block, self.began_in_block = None, False
        self.lost_at = None  # when its latest block took its claim, if it has ended without it

    def steps(self):
        own = ["release", "publish", "delete"] if self.block else ["claim", "claim_with_lease"]
        return [*own, "write", *self.steps_of_the_process()]

    def acts_under(self, step):
        """A task without a block of its own, open or lost, writes under the adapter's oldest open one."""
        if step != "write":
            return super().acts_under(step)
        return self.taken_at or self.lost_at or min(self._open_blocks(), default=None)

    def memory(self, view):
        access, tips = self.adapter._access, [stored.entries[-1:] for stored in view.sessions.values()]
        cached = [*access._handles.values(), *(block.handle for blocks in access._open.values() for block in blocks)]
        return (
            super().memory(view),
            self.taken_at and self._open_blocks().index(self.taken_at),
            (self.began_in_block, bool(self.lost_at)),
            self.adapter._tip and [self.adapter._tip] in tips,
            [describe(handle, view) for handle in cached],
        )

    def claim(self, lease=None):
        block = self.adapter.claim(lease=lease)
        self.reservation = self.context.run(block.__enter__)
        self.block, self.task, self.began_in_block = block, self.context.copy(), True
        self.handle = self.lost_at = None

    def claim_with_lease(self):
        self.claim(LEASE)

    def write(self):
        self.loop.run(self.adapter.add_items([{"role": "user", "content": "entry"}]), context=self.task)

    def release(self):
        if not any(claim.claimed_at == self.taken_at for claim in self.db.claims()):
            self.lost_at = self.taken_at
        self.context.run(self.block.__exit__, None, None, None)
        self.taken_at = self.reservation = self.block = self.handle = None

    def _open_blocks(self):
        """When each of the adapter's took its claim, oldest first."""
        return sorted(actor.taken_at for actor in self.process.actors if actor.taken_at)
