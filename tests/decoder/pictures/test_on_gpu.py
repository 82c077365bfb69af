"""The CUDA branches of the picture path, on the fake GPU."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_sdxl
import torch
from fake_gpu import CUDA, fake_gpu

from cogstream.decoder.pictures.generator import Generator
from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.pictures.renderer import PictureFolder, Renderer
from cogstream.decoder.pictures.sampler import Sampler
from cogstream.decoder.pictures.settings import GENERATOR_GB, PictureSettings
from cogstream.decoder.runtime.device import GB
from cogstream.stream.errors import InputError
from cogstream.tools.bench.pictures import pictures, random_adapter

pytestmark = pytest.mark.filterwarnings(f"ignore:{tiny_sdxl.SCHEDULER_WARNING}")

DIMS = dict.fromkeys(("image", "text", "depth"), tiny_sdxl.DIM)
VECTORS = dict(zip(DIMS, np.random.default_rng(0).normal(size=(3, tiny_sdxl.DIM)).astype(np.float32), strict=True))
MODEL = SimpleNamespace(priors=Priors("direct", DIMS), sources={})


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return PictureSettings(**tiny_sdxl.save(tmp_path_factory.mktemp("tiny"))._asdict(), steps=1)


@pytest.mark.parametrize("kind", ["direct", "diffusion"])
def test_the_priors_are_one_graph_that_equals_the_cpu(kind):
    priors = Priors(kind, DIMS)
    expected = Sampler(priors)(VECTORS)
    with fake_gpu() as gpu:
        actual = Sampler(priors, device=CUDA)(VECTORS)
    assert gpu.replays == 2
    np.testing.assert_allclose(list(actual.values()), list(expected.values()), atol=1e-4)


def test_a_picture_is_two_graphs_and_closing_gives_the_memory_back(settings, tmp_path):
    with fake_gpu() as gpu:
        folder = PictureFolder(tmp_path, MODEL, settings)
        before = gpu.replays
        first, again = (folder.add(name, VECTORS).read_bytes() for name in "ab")
        other = folder.add("c", {modality: -vector for modality, vector in VECTORS.items()}).read_bytes()
        assert first == again != other and gpu.replays == before + 6
        folder.close()
        assert gpu.used == 0


def test_a_generator_that_does_not_fit_says_what_would(settings, monkeypatch):
    with fake_gpu() as gpu:
        gpu.capacity = 100_000
        monkeypatch.setattr(
            "cogstream.decoder.runtime.device.free_memory", lambda _: 8
        )  # another program takes it afterwards
        with pytest.raises(InputError, match=r"generator on cuda:0 ran out of memory.*--decoder tiny.*--render-bind"):
            Renderer(MODEL, settings)


def test_a_small_card_is_refused_before_the_download():
    model = SimpleNamespace(priors=MODEL.priors, sources=dict.fromkeys(DIMS, "open_clip:ViT-H-14/laion2b_s32b_b79k"))
    with fake_gpu(gigabytes=4), pytest.raises(InputError, match=r"4\.0 GB free, and this needs"):
        Renderer(model, PictureSettings(device="cuda"))


def test_the_full_size_generator_fits_the_memory_that_is_asked_for(monkeypatch):
    monkeypatch.setattr("cogstream.decoder.pictures.generator.graphed", lambda function, *_, **__: function)
    with torch.device("meta"):
        pipeline = tiny_sdxl.full_size(torch.float16)
        adapter = {name: weight.half() for name, weight in random_adapter(pipeline.unet, 1024).items()}
        prompt, pooled = torch.empty(1, 77, 2048), torch.empty(1, 1280)
    with fake_gpu(gigabytes=GENERATOR_GB, backing="meta") as gpu:
        generator = Generator(pipeline, (prompt, pooled), adapter, DIMS, 1, 0, CUDA)
        assert generator.pixels(torch.ones(3, 1024, device=CUDA)).shape == (512, 512, 3)
    steered = [row for each in generator.unet.attn_processors.values() for row in getattr(each, "rows", ())]
    assert [steered.count(row) for row in range(3)] == [70, 10, 10]
    assert gpu.peak / GB == pytest.approx(5.4, abs=0.1)


@pytest.mark.parametrize("device", [CUDA, torch.device("cpu")])
def test_the_benchmark_leaves_out_stock_only_where_it_cannot_fit(device, monkeypatch):
    monkeypatch.setattr("cogstream.tools.bench.pictures.interleaved", lambda work, **_: [float(bool(work()))])
    monkeypatch.setattr("cogstream.tools.bench.pictures.STEPS", 1)
    with fake_gpu(gigabytes=8) if device == CUDA else nullcontext():
        row = next(pictures(device, 0, tiny_sdxl.TINY))
    assert (row.baseline, row.ours) == (None if device == CUDA else 1, 1)
