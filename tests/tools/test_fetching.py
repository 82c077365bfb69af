"""Downloads, by the hub's real client from a stand-in on loopback."""

import os
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_sdxl
import tiny_targets as tiny
from fake_hub import serving_hub, use_machine
from live import invoke

from cogstream.decoder.pictures.prior import Priors
from cogstream.decoder.pictures.renderer import Renderer
from cogstream.decoder.pictures.settings import DECODERS, IP_ADAPTER, SDXL, PictureSettings
from cogstream.decoder.runtime import weights
from cogstream.decoder.runtime.weights import Repository
from cogstream.decoder.stimuli import Provenance, same_space
from cogstream.stream.errors import InputError
from cogstream.tools.doctor.machine import check_weights
from cogstream.tools.fetching import Needs, demo_embedding
from cogstream.train.simulation.drawings import draw_pictures
from cogstream.train.targets import DEFAULT, embed_pictures, embedder, networks
from cogstream.train.targets.sources import CAPTIONER, DEPTH_MODEL

pytestmark = pytest.mark.filterwarnings(f"ignore:{tiny_sdxl.SCHEDULER_WARNING}")

UNUSED_BY_SDXL = ["sd_xl_turbo_1.0.safetensors", "unet/model.onnx", "unet/diffusion_pytorch_model.safetensors"]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    generator = tiny_sdxl.save(root)
    return SimpleNamespace(
        pictures=draw_pictures(root / "pictures", 1, 2),
        dino=tiny.tiny_dinov2(root / "dino"),
        sdxl=Path(generator.sdxl),
        adapter=Path(generator.ip_adapter),
    )


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(embedder, "release_memory", lambda: None)
    with serving_hub() as hub:
        use_machine(monkeypatch, tmp_path / "online", hub.endpoint)
        yield hub


@pytest.fixture
def firewall():
    """An endpoint that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield f"http://127.0.0.1:{silent.getsockname()[1]}"


def publish_generator(hub, local, sdxl=None, unused=UNUSED_BY_SDXL):
    hub.publish(SDXL, sdxl or local.sdxl, unused)
    hub.publish(IP_ADAPTER, local.adapter, ["models/image_encoder/model.safetensors"])


def fetch_for_demo(backbone, pictures):
    Needs(embedding=[demo_embedding(backbone)], pictures=pictures, on_gpu=False).fetch()


def render():
    priors = Priors("direct", {"image": tiny_sdxl.DIM})
    renderer = Renderer(SimpleNamespace(priors=priors, sources={"image": DEFAULT}), PictureSettings(steps=1))
    return renderer.render({"image": np.ones(tiny_sdxl.DIM, np.float32)})


def test_sizes_come_first_and_only_the_files_that_are_used_follow(hub, local, monkeypatch):
    said = []
    monkeypatch.setattr(weights, "size_text", str)
    monkeypatch.setattr(weights.log, "info", lambda text, *args: said.append((text % args, len(hub.downloaded))))
    hub.publish("lab/dino", local.dino, ["pytorch_model.bin", "onnx/config.json", "README.md"])
    publish_generator(hub, local)

    fetch_for_demo("lab/dino", PictureSettings())

    used = [file for folder in (local.dino, local.sdxl, local.adapter) for file in folder.rglob("*") if file.is_file()]
    cached = [file for file in weights.caches()["huggingface"].glob("*/snapshots/**/*") if file.is_file()]
    assert sorted(file.name for file in cached) == sorted(file.name for file in used)
    ((text, downloaded_before),) = said
    assert downloaded_before == 0 and text.startswith(f"Downloading {weights.size_of(used)},")
    assert all(name in text for name in ("lab/dino", SDXL, IP_ADAPTER))


def test_sizes_alone_download_nothing(hub, local):
    publish_generator(hub, local)
    lines = invoke("fetch", "generate", "--decoder", "own", "--sizes").splitlines()
    assert [line.split("  ")[-1] for line in lines] == [SDXL, IP_ADAPTER, "to fetch in all"] and not hub.downloaded


def test_weights_are_carried_to_a_machine_that_never_asks_the_hub(hub, local, tmp_path, monkeypatch):
    hub.publish("lab/dino", local.dino)
    publish_generator(hub, local)
    decoder = shutil.copytree(local.sdxl / "vae", tmp_path / "decoder")
    next(decoder.glob("*.safetensors")).rename(decoder / "diffusion_pytorch_model.safetensors")
    hub.publish(DECODERS["fp16"], decoder)
    invoke("fetch", "embed", "generate", "--backbone", "lab/dino", "--to", tmp_path / "stick")
    assert not any(path.is_symlink() for path in (tmp_path / "stick").rglob("*"))
    shutil.rmtree(tmp_path / "online")

    use_machine(monkeypatch, tmp_path / "lab", hub.endpoint)
    hub.requests.clear()
    invoke("fetch", "--from", tmp_path / "stick")
    assert embed_pictures(local.pictures, backbone="lab/dino").targets["image"].shape == (2, 16)
    assert render().width == tiny_sdxl.SIZE
    assert not hub.requests

    def generate_is(on_gpu):
        return [finding.level for finding in check_weights(on_gpu) if finding.seen.startswith("generate")]

    assert generate_is(on_gpu=True) == generate_is(on_gpu=False) == ["ok"]
    next((tmp_path / "lab").rglob("unet/*.safetensors")).unlink()
    assert generate_is(on_gpu=True) == ["note"]


def test_a_checkpoint_with_no_half_precision_variant_is_read_in_full(hub, local, tmp_path):
    full = shutil.copytree(local.sdxl, tmp_path / "full")
    for file in list(full.rglob("*.fp16.*")):
        file.rename(file.with_name(file.name.replace(".fp16", "")))
    publish_generator(hub, local, full, unused=())
    assert render().width == tiny_sdxl.SIZE


def test_behind_a_firewall_missing_weights_fail_with_the_way_to_carry_them(firewall, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "TIMEOUT_SECONDS", 0.1)
    use_machine(monkeypatch, tmp_path, firewall)
    with pytest.raises(InputError, match=r"lab/dino .*Timeout.*fetch --from DIR") as raised:
        fetch_for_demo("lab/dino", PictureSettings(decoder="tiny"))
    assert "fetch embed --backbone lab/dino --modalities image,layout --to DIR" in str(raised.value)
    assert "fetch generate --decoder tiny --to DIR" in str(raised.value)


def test_a_missing_captioner_is_found_before_any_picture_is_embedded(hub, local, tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "load_backbone", lambda *_: pytest.fail("The work began."))
    hub.publish("lab/clip", tiny.tiny_transformers_clip(tmp_path / "clip"))
    hub.publish(DEPTH_MODEL, local.dino)
    with pytest.raises(InputError, match=f"{CAPTIONER} is not on this machine"):
        embed_pictures(local.pictures, backbone="lab/clip")


def test_a_gallery_is_made_at_the_revision_of_its_model(hub, local, tmp_path, monkeypatch):
    first = hub.publish("lab/dino", local.dino)
    targets = embed_pictures(local.pictures, backbone="lab/dino")
    targets.save(tmp_path / "targets")
    hub.publish("lab/dino", tiny.tiny_dinov2(tmp_path / "retrained", seed=1))
    use_machine(monkeypatch, tmp_path / "next year", hub.endpoint)
    drifted = embed_pictures(local.pictures, backbone="lab/dino")
    gallery = embed_pictures(local.pictures, like=tmp_path / "targets")

    assert Provenance.parse(targets.sources["image"]).details == {"revision": first}
    for modality, source in targets.sources.items():
        assert gallery.sources[modality] == source and not same_space(modality, source, drifted.sources[modality])
        assert same_space(modality, source, source.replace(f" revision={first}", ""))  # from before they were recorded
        np.testing.assert_array_equal(gallery.targets[modality], targets.targets[modality])


def test_a_pinned_repository_ignores_later_commits(hub, local, monkeypatch):
    monkeypatch.setitem(weights.PINNED, "lab/dino", pinned := hub.publish("lab/dino", local.dino))
    hub.publish("lab/dino", local.dino)
    assert Repository("lab/dino", "embed", (("config.json",),)).folder().name == pinned


def test_of_two_cached_commits_the_newer_is_used(hub, local):
    commits = [hub.publish("lab/dino", local.dino) for _ in range(2)]
    for age, commit in zip((2000, 1000), commits, strict=True):
        folder = Repository("lab/dino", "embed", (("config.json",),), revision=commit).folder()
        os.utime(folder, (folder.stat().st_mtime - age,) * 2)
    assert Repository("lab/dino", "embed", (("config.json",),)).folder().name == commits[1]


def test_a_file_that_was_cut_short_on_the_way_never_replaces_a_good_one(hub, local, tmp_path):
    hub.publish("lab/dino", local.dino)
    invoke("fetch", "embed", "--backbone", "lab/dino", "--to", stick := tmp_path / "stick")
    (cached,), (carried,) = (tmp_path / "online").rglob("model.safetensors"), stick.rglob("model.safetensors")
    whole = cached.read_bytes()
    carried.write_bytes(whole[:100])
    with pytest.raises(InputError, match=r"model\.safetensors is missing or cut short"):
        invoke("fetch", "--from", stick)
    (stick / "sizes.json").unlink()
    invoke("fetch", "--from", stick)
    assert cached.read_bytes() == whole
    invoke("fetch", "embed", "--backbone", "lab/dino", "--to", stick)
    cached.write_bytes(whole[:100])
    invoke("fetch", "--from", stick)
    assert cached.read_bytes() == whole


def test_a_checkpoint_that_does_not_load_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    (served := tmp_path / "alexnet.pth").write_bytes(b"PK cut short")
    checkpoint = weights.Checkpoint(served.as_uri(), "scores")
    with pytest.raises(InputError, match="cannot be downloaded"):
        checkpoint.file()
    assert not checkpoint.cached_files()


def test_a_stopped_download_is_not_whole_and_goes_on(hub, tmp_path):
    (tmp_path / "split").mkdir()
    for piece in (1, 2):
        (tmp_path / "split" / f"model-0000{piece}-of-00002.safetensors").write_text(str(piece))
    hub.publish("lab/split", tmp_path / "split")
    repository = Repository("lab/split", "embed", (("model-*-of-*.safetensors",),))
    hub.broken.add("model-00002-of-00002.safetensors")
    with pytest.raises(InputError, match="cannot be downloaded"):
        repository.folder()
    assert len(hub.downloaded) == 1 and not repository.cached_files()
    hub.broken.clear()
    repository.folder()
    assert len(hub.downloaded) == len(repository.cached_files()) == 2


def test_an_open_clip_model_on_the_hub_equals_its_folder(hub, local, tmp_path):
    hub.publish("lab/clip", folder := tiny.tiny_open_clip(tmp_path / "clip"), ["open_clip_pytorch_model.bin"])
    from_hub, from_folder = (
        embed_pictures(local.pictures, backbone=backbone, modalities=["image"]).targets["image"]
        for backbone in ("open_clip:hf-hub:lab/clip", folder)
    )
    assert len(hub.downloaded) == 2 and np.array_equal(from_hub, from_folder)


def test_mistakes_are_named_before_any_download(hub, local, tmp_path, monkeypatch):
    publish_generator(hub, local)
    for arguments, message in {
        (): "Say what the weights are for",
        ("--from", tmp_path): "holds no weights",
        ("generate", "--sdxl", IP_ADAPTER): "has no model_index.json",
        ("generate", "--sdxl", "not/a/folder"): "neither a file, a folder nor a hub id",
    }.items():
        with pytest.raises(InputError, match=message):
            invoke("fetch", *arguments)
    assert not hub.downloaded
