"""The CUDA branches of `embed` and of the picture measures, on the fake GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import tiny_targets as tiny
import torch
from fake_gpu import CUDA, fake_gpu

from cogstream.decoder.runtime.device import GB
from cogstream.stream.errors import InputError
from cogstream.train.evaluation import reconstruction
from cogstream.train.picture_scores import score_pictures
from cogstream.train.simulation.drawings import draw_pictures
from cogstream.train.targets import embed_pictures, embedder, networks
from cogstream.train.targets.sources import Weights


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return SimpleNamespace(
        root=root,
        pictures=draw_pictures(root / "pictures", 2, 1),
        clip=tiny.tiny_open_clip(root / "clip"),
        captioner=tiny.tiny_captioner(root / "blip"),
        depth=tiny.tiny_depth_model(root / "depth"),
    )


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for module in ("targets.embedder", "picture_scores"):
        monkeypatch.setattr(f"cogstream.train.{module}.release_memory", lambda: None)


def test_every_modality_is_made_on_the_gpu_as_on_the_cpu(local):
    options = {"backbone": local.clip, "captioner": local.captioner, "depth_model": local.depth}
    expected = embed_pictures(local.pictures, **options).targets
    with fake_gpu() as gpu:
        actual = embed_pictures(local.pictures, **options).targets
    assert gpu.peak > 1e6 and actual.keys() == expected.keys()
    for modality in ("image", "depth", "layout"):  # captions come from another half precision
        np.testing.assert_allclose(actual[modality], expected[modality], atol=1e-4)


def test_on_a_small_card_the_captioner_holds_less_and_writes_the_same(local):
    images, found = [embedder.open_picture(picture.path) for picture in local.pictures], {}
    for gigabytes in (24, 1):
        with fake_gpu(gigabytes=gigabytes) as gpu, torch.no_grad():
            captioner = networks.Captioner(Weights.find(local.captioner), CUDA)
            found[gigabytes] = SimpleNamespace(resident=gpu.used, captions=captioner(images))
    assert found[1].resident < found[24].resident and found[1].captions == found[24].captions


def test_the_full_size_captioner_leaves_room_on_an_8_gb_card():
    import transformers as hf

    opt = {
        "model_type": "opt",
        "hidden_size": 2560,
        "ffn_dim": 10240,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
    }
    with torch.device("meta"):
        model = hf.Blip2ForConditionalGeneration(hf.Blip2Config(text_config=opt | {"word_embed_proj_dim": 2560})).half()
    with fake_gpu(gigabytes=7, backing="meta") as gpu:
        networks.place_captioner(model, CUDA)
    assert model.get_memory_footprint() > 6.9 * GB and 5 * GB < gpu.peak < 5.5 * GB


def test_a_captioner_that_does_not_fit_names_the_ways_to_do_without(local, monkeypatch):
    def too_large(_model, device):
        torch.empty(9 * GB, dtype=torch.uint8, device=device)

    monkeypatch.setattr(networks, "place_captioner", too_large)
    with fake_gpu(), pytest.raises(InputError, match=r"captioner ran out of memory.*`captions`.*`modalities`"):
        embed_pictures(local.pictures, backbone=local.clip, captioner=local.captioner, modalities=["text"])


def test_pictures_are_scored_on_the_gpu_as_on_the_cpu(local):
    paths = [picture.path for picture in local.pictures]
    with fake_gpu() as gpu:
        assert score_pictures(paths, paths, networks=local.root)["CLIP"].value == 1
    assert gpu.peak > 1e6


def test_the_generator_is_gone_before_the_scoring_networks_load(local, tmp_path, monkeypatch):
    events, path = [], local.pictures[0].path
    folder = SimpleNamespace(folder=tmp_path, device=CUDA, add=lambda *_: path, close=lambda: events.append("closed"))
    monkeypatch.setattr(reconstruction, "pooled_embeddings", lambda *_: {})
    monkeypatch.setattr("cogstream.train.picture_scores.score_pictures", lambda *_: events.append("scored") or {})
    reconstruction.reconstruct(None, folder, {0: path}, None)
    assert events == ["closed", "scored"]
