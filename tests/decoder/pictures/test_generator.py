import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import tiny_sdxl
import torch
from safetensors.torch import load_file, save_file
from tiny_sdxl import DIM, SIZE

from cogstream.decoder.pictures import generator as files
from cogstream.decoder.pictures.generator import Generator
from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.pictures.renderer import Renderer
from cogstream.decoder.pictures.settings import PictureSettings
from cogstream.stream.errors import InputError
from cogstream.tools.bench.pictures import STOCK_SCALES, random_adapter, stock_picture

pytestmark = pytest.mark.filterwarnings(f"ignore:{tiny_sdxl.SCHEDULER_WARNING}")

CPU, ALL = torch.device("cpu"), ("image", "text", "depth")
EMBEDDINGS = 4 * torch.randn(3, DIM, generator=torch.Generator().manual_seed(0))
VECTORS = dict(zip(ALL, EMBEDDINGS.numpy(), strict=True))
VIT_H = "open_clip:ViT-H-14/laion2b_s32b_b79k"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_sdxl.save(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def tiny_decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    diffusers.AutoencoderTiny(encoder_block_out_channels=[4] * 4, decoder_block_out_channels=[4] * 4).save_pretrained(
        folder
    )
    return folder


def ours(tiny, modalities=ALL, steps=4, seed=0, decoder=None, dtype=torch.float32):
    adapter = files.load_adapter(Path(tiny.ip_adapter), files.empty_unet(Path(tiny.sdxl)))
    return Generator(*files.load_pipeline(Path(tiny.sdxl), decoder, dtype), adapter, modalities, steps, seed, CPU)


def model(modalities=ALL, dim=DIM, length=22.0, source=VIT_H):
    priors = Priors("direct", dict.fromkeys(modalities, dim))
    for modality in modalities:
        priors[modality].target.lengths.fill_(length)
    return SimpleNamespace(priors=priors, sources=dict.fromkeys(modalities, f"{source} of something".lstrip()))


@pytest.mark.parametrize(("modalities", "steps", "other_decoder"), [(ALL, 3, False), (("text", "depth"), 1, True)])
def test_the_picture_equals_stock_diffusers(tiny, tiny_decoder, modalities, steps, other_decoder):
    generator = ours(tiny, modalities, steps, seed=7, decoder=tiny_decoder if other_decoder else None)
    stock, n = diffusers.StableDiffusionXLPipeline.from_pretrained(tiny.sdxl, variant="fp16"), len(modalities)
    if other_decoder:
        stock.vae = diffusers.AutoencoderTiny.from_pretrained(tiny_decoder)
    subfolder, name = files.ADAPTER_FILE.split("/")
    stock.load_ip_adapter(tiny.ip_adapter, subfolder, [name] * n, image_encoder_folder=None)
    stock.set_ip_adapter_scale([STOCK_SCALES[modality] for modality in modalities])
    expected = 255 * stock_picture(stock, EMBEDDINGS[:n], steps, 7, prompt="", output_type="np")
    assert np.ptp(expected) > 1
    assert np.abs(generator.pixels(EMBEDDINGS[:n]).clamp(0, 255).numpy() - expected).max() < 0.01


@pytest.mark.parametrize(("dtype", "vae"), [(torch.float16, torch.float32), (torch.bfloat16, torch.bfloat16)])
def test_half_precision_gives_nearly_the_same_picture(tiny, dtype, vae):
    full, half = ours(tiny, steps=1), ours(tiny, steps=1, dtype=dtype)
    assert (half.unet.dtype, half.vae.dtype) == (dtype, vae)
    assert (full.pixels(EMBEDDINGS) - half.pixels(EMBEDDINGS)).abs().mean() < 2


def test_a_cpu_takes_bfloat16_only_if_it_has_instructions_for_it(monkeypatch):
    for has_it, dtype in ((True, torch.bfloat16), (False, torch.float32)):
        monkeypatch.setattr(files, "has_bfloat16", lambda _, has_it=has_it: has_it)
        assert files.precision(CPU) == dtype


def test_each_embedding_changes_the_picture_and_only_the_seed_else(tiny):
    generator = ours(tiny, steps=1)
    picture = generator.pixels(EMBEDDINGS)
    for row in range(3):
        changed = EMBEDDINGS.clone()
        changed[row] *= -1
        assert (generator.pixels(changed) - picture).abs().max() > 0.1
    assert torch.equal(generator.pixels(EMBEDDINGS), picture)
    assert (ours(tiny, steps=1, seed=1).pixels(EMBEDDINGS) - picture).abs().max() > 10


def test_a_picture_that_overflows_is_an_error(tiny):
    generator = ours(tiny, steps=1)
    generator.vae.decoder.conv_out.bias.data[0] = torch.inf
    with pytest.raises(InputError, match="overflowed"):
        generator(VECTORS)


def test_the_full_size_model_fits_the_real_configs_and_adapter(data, tmp_path):
    configs = data / "sdxl-configs"
    for part, name in {"unet": "config.json", "scheduler": "scheduler_config.json"}.items():
        (tmp_path / part).mkdir()
        shutil.copy(configs / f"{part}.json", tmp_path / part / name)
    shapes, real = json.loads((configs / "ip_adapter_keys.json").read_text()), files.empty_unet(tmp_path)
    with torch.device("meta"):
        pipeline = tiny_sdxl.full_size(torch.float32)
        assert {name: list(weight.shape) for name, weight in random_adapter(real, 1024).items()} == shapes
    for part in ("unet", "vae", "scheduler"):  # so the benchmark times the real architecture
        config = json.loads((configs / f"{part}.json").read_text())
        built = json.loads(getattr(pipeline, part).to_json_string())
        unused = {"upcast_attention", "steps_offset", "_diffusers_version"}
        assert {key for key in config.keys() & built.keys() if config[key] != built[key]} <= unused
    assert real.num_parameters() == pipeline.unet.num_parameters() == 2_567_463_684


def test_the_renderer_uses_the_modalities_that_steer(tiny):
    renderer = Renderer(model(("layout", "depth")), PictureSettings(**tiny._asdict(), steps=1))
    picture = renderer.render(VECTORS | {"layout": VECTORS["text"]})
    assert (picture.size, picture.mode) == ((SIZE, SIZE), "RGB")
    assert picture == renderer.render(VECTORS | {"layout": VECTORS["image"]})


@pytest.fixture
def refuse(tiny, monkeypatch):
    monkeypatch.setattr(files, "load_pipeline", lambda *_: pytest.fail("The big weights were loaded."))

    def refuse(trained, match, **settings):
        with pytest.raises(InputError, match=match):
            Renderer(trained, PictureSettings(**tiny._asdict() | settings))

    return refuse


def test_unusable_embeddings_are_refused_before_the_weights_load(refuse):
    refuse(SimpleNamespace(priors=None, sources={}), "no prior")
    refuse(model(("layout",)), "image, text or depth")
    refuse(model(length=1.0), "unit length")
    refuse(model(dim=48), "48 wide and the adapter takes 32")
    refuse(model(source="open_clip:ViT-H-14/dfn5b"), "came from open_clip:ViT-H-14/dfn5b", ip_adapter=None)
    refuse(SimpleNamespace(priors=model().priors, sources={}), "unnamed", ip_adapter=None)


def test_a_local_copy_of_the_default_adapter_wants_its_backbone_too(refuse, tiny, monkeypatch):
    shape = load_file(Path(tiny.ip_adapter, files.ADAPTER_FILE))["image_proj.proj.weight"].shape
    monkeypatch.setattr("cogstream.decoder.pictures.renderer.PUBLISHED_PROJECTION", shape)
    refuse(model(source="facebook/dinov2-large"), "came from facebook/dinov2-large,")


def test_unusable_files_are_refused_before_the_weights_load(refuse, tiny, tmp_path):
    weights, file = load_file(Path(tiny.ip_adapter, files.ADAPTER_FILE)), tmp_path / "adapter.safetensors"
    refuse(model(), "Cannot load --sdxl", sdxl=str(tmp_path))
    refuse(model(), "no such file or folder", sdxl=str(tmp_path / "typo"))
    refuse(model(), "Cannot load --ip-adapter", ip_adapter=str(tmp_path))
    for missing, match in {"image_proj.proj.bias": "not a plain", "ip_adapter.1.to_k_ip.weight": "not fit"}.items():
        save_file({name: weight for name, weight in weights.items() if name != missing}, file)
        refuse(model(), match, ip_adapter=str(file))
    file.write_bytes(file.read_bytes()[:999])
    refuse(model(), "Cannot load --ip-adapter", ip_adapter=str(file))


def test_missing_weights_are_an_error_and_never_a_random_model(tiny, tmp_path):
    sdxl = shutil.copytree(tiny.sdxl, tmp_path / "sdxl")
    file = next(sdxl.glob("vae/*.safetensors"))
    file.unlink()
    with pytest.raises(InputError, match="Cannot load --sdxl"):
        files.load_pipeline(sdxl, None, torch.float32)
    with pytest.raises(InputError, match="Cannot load --decoder"):
        files.load_pipeline(Path(tiny.sdxl), Path(tiny.sdxl, "unet"), torch.float32)
