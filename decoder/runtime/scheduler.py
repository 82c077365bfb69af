"""Where the work runs that no answer waits for: diagnoses and refits."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any, TypeVar

log = logging.getLogger(__name__)

Result = TypeVar("Result")


@dataclass
class Scheduler:
    """Runs background work. If that fails, its result is None and the failure is a warning: decoding goes on.

    Parameters
    ----------
    executor : Executor, optional
        Without one, work is done at once.
    patient : bool
        Whether to wait for a result that is due, so that the answers do not depend on the machine's speed.
    """

    executor: Executor | None = None
    patient: bool = False
    failure: str | None = None  # the latest, as a sentence

    def submit(self, name: str, work: Callable[[], Result | None]) -> Future[Result | None]:
        """Start `work`. Its `name` opens the warning if it fails."""
        if self.executor:
            return self.executor.submit(self._attempt, name, work)
        future: Future[Result | None] = Future()
        future.set_result(self._attempt(name, work))
        return future

    def has_result(self, future: Future[Any]) -> bool:
        """Whether to ask `future` for its result now."""
        return self.patient or future.done()

    def _attempt(self, name: str, work: Callable[[], Result | None]) -> Result | None:
        try:
            return work()
        except Exception as error:
            log.debug("%s failed.", name, exc_info=True)
            self.failure = f"{name} failed ({error!r:.200}). Decoding goes on without it."
            return None
