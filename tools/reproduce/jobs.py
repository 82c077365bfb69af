"""Independent jobs, in processes on this machine or on a Slurm cluster. One that fails ends no other."""

import importlib.util
import logging
import math
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief

if TYPE_CHECKING:  # a job's process then imports torch only if its work does
    from cogstream.tools.reproduce.plan import ReproductionSettings

log = logging.getLogger(__name__)

Work = Callable[[str | None], None]  # takes the device; it is pickled, so it cannot be a closure
Outcome = tuple[str, str | None]  # a job's name, and why it failed

SBATCH = {"mem": "48G", "cpus-per-task": "4", "time": "8:00:00"}  # estimates for one subject
POLL_SECONDS = 10.0  # often enough for jobs of hours, and no burden on the scheduler


class _Job(NamedTuple):
    """Work whose output is added to `logs/NAME.log`. The reason for a failure goes in `NAME.error`."""

    work: Work
    name: str
    logs: Path

    def __call__(self, device: str | None) -> None:
        # In a Windows console the old streams would go on writing to the console's handle, so they are replaced too.
        sys.stdout = sys.stderr = (self.logs / f"{self.name}.log").open("a", 1, "utf-8", "backslashreplace")
        for descriptor in (1, 2):  # for libraries that are not Python
            os.dup2(sys.stdout.fileno(), descriptor)
        os.environ.setdefault("MNE_LOGGING_LEVEL", "ERROR")
        logging.basicConfig(format="%(asctime)s %(message)s", force=True)
        logging.getLogger("cogstream").setLevel(logging.INFO)
        try:
            self.work(device)
        except Exception as error:  # whatever it is, the other jobs go on
            log.exception("%s failed.", self.name)
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            (self.logs / f"{self.name}.error").write_text(reason, "utf-8")

    def checkpoint(self, device: str | None) -> Any:
        """Has submitit queue the job again when its time is up. It then goes on from its finished files."""
        return importlib.import_module("submitit.helpers").DelayedSubmission(self, device)


def check_slurm(settings: "ReproductionSettings") -> None:
    """Refuse, before any work, to use a cluster that cannot be reached, or a time limit that is none."""
    _minutes(settings.sbatch.get("time", ""))
    if not importlib.util.find_spec("submitit"):
        raise InputError('--slurm needs submitit. In the project\'s folder, run `pip install ".[slurm]"`.')
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch here. Run this on the cluster's login node, or leave out --slurm.")


def run_jobs(jobs: Mapping[str, Work], logs: Path, settings: "ReproductionSettings") -> Iterator[Outcome]:
    """Yield each job's outcome as it ends. Its output is added to `logs/NAME.log`."""
    logs.mkdir(exist_ok=True)
    for name in jobs:
        (logs / f"{name}.error").unlink(missing_ok=True)
    waiting = [_Job(work, name, logs) for name, work in jobs.items()]
    for name, crash in _on_cluster(waiting, logs, settings) if settings.slurm else _here(waiting, devices(settings)):
        note = logs / f"{name}.error"
        yield name, note.read_text("utf-8") if note.exists() else crash


def devices(settings: "ReproductionSettings") -> list[str | None]:
    """The device of each job that may run at one time: the named one, or else the GPUs in turn."""
    import torch

    found: list[str | None] = [settings.device]
    if settings.device in (None, "cuda") and torch.cuda.device_count():  # by name, so that a full one is refused
        found = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [found[slot % len(found)] for slot in range(settings.jobs or len(found))]


def _here(waiting: list[_Job], slots: Sequence[str | None]) -> Iterator[Outcome]:
    context, free = multiprocessing.get_context("spawn"), list(slots)
    running: dict[Any, tuple[BaseProcess, str | None]] = {}
    try:
        while waiting or running:
            while waiting and free:
                job, device = waiting.pop(0), free.pop(0)
                started = context.Process(target=_as_child, args=(job, device, len(slots)), name=job.name)
                started.start()
                running[started.sentinel] = started, device
                log.info("%s: started; see %s", job.name, job.logs / f"{job.name}.log")
            for sentinel in wait(list(running)):
                process, device = running.pop(sentinel)
                process.join()
                free.append(device)
                crash = f"its process ended with status {process.exitcode}; if it was killed, memory may have run out"
                yield process.name, crash if process.exitcode else None
    finally:
        for process, _ in running.values():
            process.kill()
            process.join()


def _as_child(job: _Job, device: str | None, n_jobs: int) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends its jobs
    threading.Thread(target=end_with_parent, daemon=True).start()
    if n_jobs > 1:
        import torch

        torch.set_num_threads(max(1, torch.get_num_threads() // n_jobs))
    job(device)


def _on_cluster(jobs: Sequence[_Job], logs: Path, settings: "ReproductionSettings") -> Iterator[Outcome]:
    import submitit

    wants_gpu = settings.device != "cpu" and not any(name.startswith("gpus") for name in settings.sbatch)
    options = SBATCH | {"gres": "gpu:1" if wants_gpu else ""} | dict(settings.sbatch)
    # submitit has a time limit of its own, by which it tells a job that timed out from one that was pre-empted.
    minutes = _minutes(options.pop("time"))
    options = {name: value for name, value in options.items() if value}
    if minutes is None:  # it then cannot tell, so the warning that time is nearly up is one that it ignores
        options.setdefault("signal", "CONT@90")
    executor, running = submitit.SlurmExecutor(logs / "slurm"), {}
    try:
        for each in jobs:
            name = each.name
            executor.update_parameters(job_name=f"cogstream-{name}", time=minutes, additional_parameters=options)
            try:
                running[name] = executor.submit(each, settings.device)
            except submitit.core.utils.FailedJobError as error:
                raise InputError(f"Slurm refused the job ({brief(error)}). Ask for another with --sbatch.") from error
            log.info("%s: job %s; see %s", name, running[name].job_id, logs / f"{name}.log")
        while running:
            time.sleep(POLL_SECONDS)
            for name in _ended(running):
                job = running.pop(name)
                crash = f"job {job.job_id} ended early, perhaps for lack of time or memory; see {job.paths.stderr}"
                yield name, None if job.paths.result_pickle.exists() else crash
    finally:
        for job in running.values():
            job.cancel(check=False)


def _minutes(limit: str) -> int | None:
    """A time limit in any of sbatch's forms, rounded up. None for an empty one, which leaves it to the partition."""
    if not limit:
        return None
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)):
        raise InputError(f"--sbatch time={limit} is no time. Write minutes, HOURS:MM:SS or DAYS-HOURS, or nothing.")
    numbers = [int(number) for number in parts[2].split(":")]
    units = (60, 1, 1 / 60) if parts[1] or len(numbers) == 3 else (1, 1 / 60)
    return math.ceil(24 * 60 * int(parts[1] or 0) + sum(n * unit for n, unit in zip(numbers, units, strict=False)))


def _ended(running: Mapping[str, Any]) -> list[str]:
    """The jobs that have left the queue. submitit would ask sacct, and wait for ever where accounting is off."""
    queue = subprocess.run(["squeue", "--me", "--all", "--noheader", "--format=%i"], capture_output=True, text=True)
    if queue.returncode:
        log.warning("squeue failed, and will be asked again: %s", queue.stderr.strip())
        return []
    return [name for name, job in running.items() if job.job_id not in queue.stdout.split()]
