import json

import numpy as np
import pytest
import torch

from cogstream.decoder import load
from cogstream.decoder.experts.ensemble import Adapters, Ensemble, Member
from cogstream.decoder.experts.paper import PaperExpert
from cogstream.decoder.model import Model
from cogstream.decoder.runtime.tensors import read_tensors, write_tensors
from cogstream.decoder.scoring.gallery import Targets, gallery_for
from cogstream.decoder.scoring.pooling import Pool
from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.train.evaluation.metrics import ranks


def test_published_embeddings_rank_as_published(data):
    gallery = Stimuli.load(data / "things-eeg2/test-stimuli.safetensors")
    outputs = torch.from_numpy(np.load(data / "things-eeg2/atm-sub08-eeg-embeddings.npy"))
    blend = Ensemble([Member(PaperExpert(4, 100, [1024]), "paper")], {"image": 1024}, heads=False)
    targets = Targets(gallery, Adapters({"image": 1024}, [1024]), {"image": 1.0}, torch.device("cpu"))
    with torch.no_grad():
        found = ranks(gallery_for(blend, targets).product(outputs)[:, 0].numpy(), np.arange(200))
    assert (np.mean(found == 1), np.mean(found <= 5)) == (0.36, 0.725)


def test_a_gallery_must_mean_what_the_model_learned(simulated):
    model, gallery = Model.load(simulated.model), Stimuli.load(simulated.gallery)

    def like(targets, sources=gallery.sources):
        return load(model, Stimuli(gallery.ids, gallery.concepts, targets, sources))

    image = gallery.targets["image"]
    assert like({"text": gallery.targets["text"], "smell": image}).modalities == ["text"]
    with pytest.raises(InputError, match="16 wide and the model's 32"):
        like({"image": image[:, :16]})
    with pytest.raises(InputError, match="come from other and the model's from simulated"):
        like({"image": image}, {"image": "other"})
    with pytest.raises(InputError, match="The gallery has smell"):
        like({"smell": image})


def test_files_that_are_not_what_they_should_be_are_refused(simulated, tmp_path):
    (cut := tmp_path / "cut").write_bytes(simulated.model.read_bytes()[:50_000])
    tensors, metadata = read_tensors(simulated.model, "model")
    write_tensors(newer := tmp_path / "newer", tensors, metadata | {"model": json.dumps({"format": 99})})
    causes = {
        cut: "cut short",
        newer: "upgrade",
        simulated.gallery: "not a cogstream model",
        tmp_path / "no": "no model",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            Model.load(path)
    with pytest.raises(InputError, match="is a model, not a stimulus file"):
        Stimuli.load(simulated.model)
    with pytest.raises(InputError, match="more than one stimulus has the id '17'"):
        Stimuli(["17", "017"], ["a", "b"], {"image": np.ones((2, 3), np.float32)})


def test_a_pool_keeps_the_last_values_in_bounded_memory():
    pool = Pool(depth=3, max_bytes=4 * 9)
    means = (pool.add("a", np.float32([value])) for value in (1, 2, 3, 10))
    assert [(each.count, each.mean()[0]) for each in means] == [(1, 1), (2, 1.5), (3, 2), (3, 5)]
    for key in "wxyz":
        pool.add(key, np.float32([0]))
    assert pool.add("a", np.float32([7])).count == 1
