from typing import Annotated

from typer import Option

from cogstream.tools.commands import options


def render(
    model: options.Model,
    connect: Annotated[str, Option(metavar="ENDPOINT", help="The --render-bind of `cogstream serve`.")],
    sdxl: options.Sdxl = None,
    ip_adapter: options.IpAdapter = None,
    steps: options.Steps = None,
    decoder: options.Decoder = None,
    prior_steps: options.PriorSteps = None,
    seed: options.Seed = 0,
    keys: options.Keys = None,
    device: options.Device = None,
) -> None:
    """Make the pictures for a `serve`, on another GPU or machine."""
    from cogstream.decoder.model import Model
    from cogstream.decoder.pictures.settings import PictureSettings
    from cogstream.tools.serving.workers.process import Assignment
    from cogstream.tools.serving.workers.protocol import pack_priors
    from cogstream.tools.serving.workers.supervisor import supervise

    settings = PictureSettings(
        sdxl=sdxl,
        ip_adapter=ip_adapter,
        steps=steps,
        decoder=decoder,
        prior_steps=prior_steps,
        seed=seed,
        device=device,
    )
    assignment = Assignment("pictures", str(model), connect, settings, None if keys is None else str(keys))
    supervise(assignment, pack_priors(Model.load(model)))
