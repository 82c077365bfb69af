from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from cogstream.tools.commands import options

Weights = Annotated[str | None, Option(metavar="ID_OR_DIR", help="As in `cogstream embed`.")]


def reproduce(
    data_dir: Annotated[Path, Argument(metavar="DATA_DIR", help="THINGS-EEG2: its sub-XX folders and its images.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT_DIR", help="Gets models, logs and tables.md.")],
    subjects: Annotated[str | None, Option(metavar="NAMES", help="Such as 1,8. Default: all that are found.")] = None,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Holds training_images and test_images. Default: DATA_DIR.")
    ] = None,
    stimuli: Annotated[
        Path | None, Option("--stimuli", metavar="STIMULI", help="Your own features of the training images.")
    ] = None,
    gallery: Annotated[Path | None, Option(metavar="STIMULI", help="Your own features of the test images.")] = None,
    pictures: Annotated[bool, Option(help="Generate and score pictures, for Table 3.")] = True,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Subjects at a time. Default: one a GPU.")] = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit the jobs to a Slurm cluster.")] = False,
    sbatch: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An option for sbatch, such as partition=gpu. Repeatable.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="As in `cogstream train`.")] = None,
    backbone: Weights = None,
    captioner: Weights = None,
    depth_model: Weights = None,
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    decoder: options.Decoder = None,
    networks: Annotated[Path | None, Option(metavar="DIR", help="Local weights of the scoring networks.")] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Reproduce the paper's Tables 2 and 3 on THINGS-EEG2. Exits 1 if a subject fails.

    If it is stopped, the same command goes on from where it was.
    """
    from dataclasses import replace

    from cogstream.stream.errors import InputError

    if sbatch and not slurm:
        raise InputError("--sbatch is for a cluster. Add --slurm.")
    if slurm and jobs:
        raise InputError("On a cluster, Slurm decides how many jobs run at a time. Leave out --jobs.")
    sbatch_options = {}
    for option in sbatch or ():
        name, equals, value = option.lstrip("-").partition("=")
        if not equals:
            raise InputError(f"Write --sbatch {option} as NAME=VALUE, such as partition=gpu.")
        sbatch_options[name] = value

    from cogstream.tools.reproduce import run
    from cogstream.tools.reproduce.plan import PAPER_PICTURES, ReproductionSettings
    from cogstream.train.report.terminal import print_tables

    picture_settings = replace(PAPER_PICTURES, sdxl=sdxl, ip_adapter=ip_adapter, decoder=decoder, seed=seed)
    settings = ReproductionSettings(
        subjects=subjects.replace(",", " ").split() if subjects else None,
        images=images,
        stimuli=stimuli,
        gallery=gallery,
        backbone=backbone,
        captioner=captioner,
        depth_model=depth_model,
        epochs=epochs,
        seed=seed,
        pictures=picture_settings if pictures else None,
        networks=networks,
        device=device,
        jobs=jobs,
        slurm=slurm,
        sbatch=sbatch_options,
    )
    result = run.reproduce(data_dir, output, settings)
    print_tables(result.tables, [*result.notes, f"Wrote {output / 'tables.md'}."])
    raise Exit(1 if result.failures else 0)
