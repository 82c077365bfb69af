"""The kinds of expert. A new kind is a file beside this one and a line in `KINDS`; `protocol` says what it must do."""

from cogstream.decoder.experts.covariance import CovarianceExpert
from cogstream.decoder.experts.linear import LinearExpert
from cogstream.decoder.experts.mlp import MlpExpert
from cogstream.decoder.experts.normalised import NormalisedExpert
from cogstream.decoder.experts.own import EstimatorExpert, ModuleExpert
from cogstream.decoder.experts.paper import PaperExpert
from cogstream.decoder.experts.protocol import Expert
from cogstream.decoder.experts.template import TemplateExpert

# By the name that a model file stores.
KINDS: dict[str, type[Expert]] = {
    expert.kind: expert
    for expert in (
        LinearExpert,
        TemplateExpert,
        NormalisedExpert,
        CovarianceExpert,
        MlpExpert,
        PaperExpert,
        EstimatorExpert,
        ModuleExpert,
    )
}
