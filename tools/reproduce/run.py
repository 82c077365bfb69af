"""A reproduction from start to end: check, embed once, run one job for each subject, and write the tables."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cogstream.stream.errors import InputError
from cogstream.tools.reproduce import jobs, preflight, steps
from cogstream.tools.reproduce.dataset import make_plan
from cogstream.tools.reproduce.plan import Plan, ReproductionSettings
from cogstream.tools.reproduce.tables import make_tables, write_tables
from cogstream.train.report.text import Table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reproduction:
    tables: list[Table]
    notes: list[str]  # what is missing from the tables, and why
    failures: dict[str, str]  # by subject


def reproduce(data: str | Path, out: str | Path, settings: ReproductionSettings | None = None) -> Reproduction:
    """Do whatever `out` still lacks, and write `out/tables.md`."""
    settings = _with_absolute_paths(settings or ReproductionSettings())
    plan = make_plan(Path(data).resolve(), Path(out).resolve(), settings)
    unfinished = [subject for subject in plan.subjects if not plan.is_finished(subject)]
    log.info("Subjects: %s; %d to do.", ", ".join(plan.subjects), len(unfinished))
    notes = []
    if plan.no_pictures:
        notes.append(f"No pictures are made for Table 3: {plan.no_pictures}.")
        log.warning(notes[0])
    if settings.slurm:
        jobs.check_slurm()
    preflight.check_files(plan)
    preflight.record_settings(plan)

    failures = _work(plan, unfinished) if unfinished else {}
    notes += [f"{subject} failed: {reason}" for subject, reason in sorted(failures.items())]
    tables = make_tables(plan)
    write_tables(tables, notes, plan.out / "tables.md")
    return Reproduction(tables, notes, failures)


def _work(plan: Plan, subjects: list[str]) -> dict[str, str]:
    """Run the jobs, and return why each subject that failed did."""
    preflight.check_weights_and_devices(plan)
    logs, failures = plan.out / "logs", {}
    if not plan.is_embedded():
        for _, reason in jobs.run_jobs({"embedding": partial(steps.embed, plan)}, logs, plan.settings):
            if not plan.is_embedded():
                raise InputError(f"The images could not be embedded: {reason}")
    work = {subject: partial(steps.run_subject, plan, subject) for subject in subjects}
    for subject, reason in jobs.run_jobs(work, logs, plan.settings):
        if plan.is_finished(subject):
            log.info("%s: done", subject)
        else:
            failures[subject] = reason or "its job left no results"
            log.error("%s: failed: %s", subject, failures[subject])
    return failures


def _with_absolute_paths(settings: ReproductionSettings) -> ReproductionSettings:
    paths = {name: getattr(settings, name) for name in ("images", "stimuli", "gallery", "networks")}
    return replace(settings, **{name: Path(path).resolve() for name, path in paths.items() if path})  # type: ignore[arg-type]
