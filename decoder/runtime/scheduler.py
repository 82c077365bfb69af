"""Where the work runs that no answer waits for: diagnoses and refits."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Scheduler:
    """With no `executor`, work is done at once. One that is `patient` waits for a result that is due."""

    executor: Executor | None = None
    patient: bool = False

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        if self.executor:
            return self.executor.submit(work)
        future: Future[Result] = Future()
        future.set_result(work())
        return future

    def has_result(self, future: Future[Any]) -> bool:
        """Whether to ask `future` for its result now."""
        return self.patient or future.done()


AT_ONCE = Scheduler()
