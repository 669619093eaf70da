"""Actions that take a while. Each runs apart from any request: no page waits for it, and leaving loses nothing."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError, not_found
from sutler.tasks import Tasks

MAX_KEPT = 50  # of those that have ended
MAX_STAGES = 12

Work = Callable[["BackgroundJob"], Awaitable[Json]]


class BackgroundJob:
    """One slow action and its progress. `work` returns its answer; `form` is what the owner entered for an add."""

    def __init__(self, tasks: Tasks, kind: str, subject: str, work: Work, form: dict[str, str]) -> None:
        self.id = os.urandom(8).hex()
        self.kind = kind  # add, library, update, verify or login
        self.subject = subject
        self.work = work
        self.form = form
        self.stages: list[str] = []
        self.answer: Json | None = None
        self.link = ""  # where a login goes on
        self.offer: Callable[[str], bool] | None = None  # takes a login's redirect, when it is pasted
        self.task = tasks.start(self._run())
        self.task.add_done_callback(self._ended)

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if message and message not in self.stages[-1:]:
            self.stages = [*self.stages, message][-MAX_STAGES:]

    async def _run(self) -> None:
        try:
            self.answer = await self.work(self)
        except SutlerError as error:
            self.answer = error.answer()

    def _ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self.answer = SutlerError(Code.CANCELLED, "You cancelled it.", "").answer()
        elif self.answer is None:
            self.answer = SutlerError(Code.INTERNAL, "Sutler itself failed.", "Its terminal or log says why.").answer()


class BackgroundJobs:
    """The jobs of one console: those that run, and the latest that have ended."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._jobs: dict[str, BackgroundJob] = {}

    def start(self, kind: str, subject: str, work: Work, form: dict[str, str] | None = None) -> BackgroundJob:
        """Asking twice gives the one that is running."""
        for job in self.running():
            if (job.kind, job.subject, job.form) == (kind, subject, form or {}):
                return job
        for ended in [job for job in self._jobs.values() if job.answer][:-MAX_KEPT]:
            del self._jobs[ended.id]
        job = BackgroundJob(self._tasks, kind, subject, work, form or {})
        self._jobs[job.id] = job
        return job

    def again(self, job: BackgroundJob) -> BackgroundJob:
        return self.start(job.kind, job.subject, job.work, job.form)

    def running(self) -> list[BackgroundJob]:
        return [job for job in self._jobs.values() if job.answer is None]

    def find(self, id: str) -> BackgroundJob | None:
        return self._jobs.get(id)

    def get(self, id: str) -> BackgroundJob:
        if job := self.find(id):
            return job
        raise not_found("action", id, (), "The console has restarted since. Sources shows how things stand.")
