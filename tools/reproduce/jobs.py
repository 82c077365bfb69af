"""Independent jobs, in processes on this machine or on a Slurm cluster. One that fails ends no other."""

import logging
import multiprocessing
import os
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
from typing import Any

from cogstream.stream.errors import InputError
from cogstream.stream.terminal import brief
from cogstream.tools.reproduce.plan import ReproductionSettings

log = logging.getLogger(__name__)

Work = Callable[[str | None], None]  # takes the device; it is pickled, so it cannot be a closure
Outcome = tuple[str, str | None]  # a job's name, and why it failed

CLUSTER = "slurm"  # submitit's name for it
SBATCH = {"mem": "48G", "cpus-per-task": "4", "time": "8:00:00"}
_POLL_SECONDS = 10.0


def check_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError as error:
        raise InputError('--slurm needs submitit. In the project\'s folder, run `pip install ".[slurm]"`.') from error
    if CLUSTER == "slurm" and not shutil.which("sbatch"):
        raise InputError("There is no sbatch here. Run this on the cluster's login node, or leave out --slurm.")


def run_jobs(jobs: Mapping[str, Work], logs: Path, settings: ReproductionSettings) -> Iterator[Outcome]:
    """Yield each job's outcome as it ends. Its output is added to `logs/NAME.log`."""
    logs.mkdir(exist_ok=True)
    for name in jobs:
        (logs / f"{name}.error").unlink(missing_ok=True)
    if settings.slurm:
        return _on_cluster(jobs, logs, settings)
    return _on_this_machine(jobs, logs, devices(settings))


def devices(settings: ReproductionSettings) -> list[str | None]:
    """The device of each job that may run at one time: the named one, or else the GPUs in turn."""
    import torch

    found: list[str | None] = [settings.device]
    if settings.device in (None, "cuda") and torch.cuda.device_count():  # by name, so that a full one is refused
        found = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [found[slot % len(found)] for slot in range(settings.jobs or len(found))]


def _on_this_machine(jobs: Mapping[str, Work], logs: Path, slots: Sequence[str | None]) -> Iterator[Outcome]:
    context = multiprocessing.get_context("spawn")
    waiting, free = list(jobs), list(slots)
    running: dict[Any, tuple[BaseProcess, str | None]] = {}
    try:
        while waiting or running:
            while waiting and free:
                name, device = waiting.pop(0), free.pop(0)
                arguments = jobs[name], name, logs, device, len(slots)
                started = context.Process(target=_as_child, args=arguments, name=name)
                started.start()
                running[started.sentinel] = started, device
                log.info("%s: started; see %s", name, logs / f"{name}.log")
            for sentinel in wait(list(running)):
                process, device = running.pop(sentinel)
                process.join()
                free.append(device)
                crash = f"its process ended with status {process.exitcode}; if it was killed, memory may have run out"
                yield process.name, _failure(logs, process.name, crash if process.exitcode else None)
    finally:
        for process, _ in running.values():
            process.kill()
            process.join()


def _as_child(work: Work, name: str, logs: Path, device: str | None, n_jobs: int) -> None:
    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends its jobs
    threading.Thread(target=end_with_parent, daemon=True).start()
    if n_jobs > 1:
        import torch

        torch.set_num_threads(max(1, torch.get_num_threads() // n_jobs))
    _logged(work, name, logs, device)


def _on_cluster(jobs: Mapping[str, Work], logs: Path, settings: ReproductionSettings) -> Iterator[Outcome]:
    import submitit

    options = dict(SBATCH)
    if settings.device != "cpu" and not any(name.startswith("gpus") for name in settings.sbatch):
        options["gres"] = "gpu:1"
    options |= settings.sbatch
    options = {name: value for name, value in options.items() if value}
    executor = submitit.AutoExecutor(logs / "slurm", cluster=CLUSTER)
    running = {}
    try:
        for name, work in jobs.items():
            executor.update_parameters(name=f"cogstream-{name}", slurm_additional_parameters=options)
            try:
                running[name] = executor.submit(_logged, work, name, logs, settings.device)
            except submitit.core.utils.FailedJobError as error:
                raise InputError(f"Slurm refused the job ({brief(error)}). Ask for another with --sbatch.") from error
            log.info("%s: job %s; see %s", name, running[name].job_id, logs / f"{name}.log")
        while running:
            time.sleep(_POLL_SECONDS)
            for name in _ended(running):
                job = running.pop(name)
                crash = f"job {job.job_id} ended early, perhaps for lack of time or memory; see {job.paths.stderr}"
                yield name, _failure(logs, name, None if job.paths.result_pickle.exists() else crash)
    finally:
        for job in running.values():
            job.cancel(check=False)


def _ended(running: Mapping[str, Any]) -> list[str]:
    """The jobs that have left the queue. submitit would ask sacct, and wait for ever where accounting is off."""
    if CLUSTER != "slurm":
        return [name for name, job in running.items() if job.done()]
    queue = subprocess.run(["squeue", "--me", "--all", "--noheader", "--format=%i"], capture_output=True, text=True)
    if queue.returncode:
        log.warning("squeue failed, and will be asked again: %s", queue.stderr.strip())
        return []
    return [name for name, job in running.items() if job.job_id not in queue.stdout.split()]


def _logged(work: Work, name: str, logs: Path, device: str | None) -> None:
    """Do the work with all output in the job's log. The reason for a failure goes in `NAME.error`."""
    with (logs / f"{name}.log").open("ab") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    os.environ.setdefault("MNE_LOGGING_LEVEL", "ERROR")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("cogstream").setLevel(logging.INFO)
    try:
        work(device)
    except Exception as error:  # whatever it is, the other jobs go on
        log.exception("%s failed.", name)
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        (logs / f"{name}.error").write_text(reason, "utf-8")


def _failure(logs: Path, name: str, crash: str | None) -> str | None:
    note = logs / f"{name}.error"
    return note.read_text("utf-8") if note.exists() else crash
