import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import open_clip
import pytest
import tiny_targets as tiny
import torch
import transformers as hf
from matplotlib import colormaps
from PIL import Image
from safetensors.torch import load_file, save_file

from cogstream.decoder.stimuli import Stimuli
from cogstream.stream.errors import InputError
from cogstream.stream.pictures import open_picture
from cogstream.train.simulation.drawings import draw_pictures
from cogstream.train.targets import DEFAULT, embed_pictures, embed_words, embedder, networks
from cogstream.train.targets.sources import Weights


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("a folder with spaces")


@pytest.fixture(scope="module")
def pictures(root):
    return draw_pictures(root / "pictures", 3, 2)


@pytest.fixture(scope="module")
def clip(root):
    return tiny.tiny_open_clip(root / "clip")


@pytest.fixture(scope="module")
def dino(root):
    return tiny.tiny_dinov2(root / "dino")


@pytest.fixture(scope="module")
def describers(root):
    return {"captioner": tiny.tiny_captioner(root / "blip"), "depth_model": tiny.tiny_depth_model(root / "depth")}


@pytest.fixture(scope="module")
def full(root, pictures, clip, describers):
    stimuli = embed_pictures(pictures, backbone=clip, layer=3, device="cpu", **describers)
    stimuli.save(root / "full.safetensors")
    return stimuli


@pytest.fixture
def like(root, full):
    return root / "full.safetensors"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """A full collection takes a quarter of a second among this many modules, and there is no gradient to keep."""
    monkeypatch.setattr(embedder, "release_memory", lambda: None)
    with torch.no_grad():
        yield


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def drop_weights(folder, name, part):
    weights = load_file(folder / name)
    del weights[next(key for key in weights if part in key)]
    save_file({key: tensor.clone() for key, tensor in weights.items()}, folder / name)


def test_targets_equal_the_libraries_own_calls(full, pictures, clip, describers):
    model, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{clip}")
    images = [open_picture(picture.path) for picture in pictures]

    def see(images):
        return model.eval().encode_image(torch.stack([preprocess(image) for image in images]))

    processor = hf.AutoProcessor.from_pretrained(describers["captioner"])
    blip = hf.Blip2ForConditionalGeneration.from_pretrained(describers["captioner"], dtype=torch.bfloat16)
    tokens = blip.generate(**processor(images, return_tensors="pt").to(torch.bfloat16), max_new_tokens=20)
    captions = processor.batch_decode(tokens, skip_special_tokens=True)
    depth = hf.pipeline("depth-estimation", str(describers["depth_model"]), device="cpu")
    maps = [colormaps["inferno"](np.asarray(depth(image)["depth"]), bytes=True)[..., :3] for image in images]

    assert list(full.ids) == [picture.id for picture in pictures] and len(set(captions)) > 1
    close(full.targets["image"], see(images))
    close(full.targets["text"], model.encode_text(open_clip.get_tokenizer(f"local-dir:{clip}")(captions)))
    np.testing.assert_allclose(full.targets["depth"], see(map(Image.fromarray, maps)), atol=2e-3)
    assert np.ptp(full.targets["depth"], axis=0).max() > 0.02
    assert np.linalg.norm(full.targets["image"], axis=1).min() > 2


def test_layout_is_the_pooled_patches_of_its_layer(pictures, dino):
    stimuli = embed_pictures(pictures, backbone=f"transformers:{dino}")
    inputs = hf.AutoImageProcessor.from_pretrained(dino)(open_picture(pictures[0].path), return_tensors="pt")
    output = hf.AutoModel.from_pretrained(dino)(**inputs, output_hidden_states=True)
    patches = output.hidden_states[2][0, 5:].numpy()  # after the class token and four registers
    patches = (patches - patches.mean(1, keepdims=True)) / np.sqrt(patches.var(1, keepdims=True) + 1e-5)

    assert list(stimuli.targets) == ["image", "layout"]
    close(stimuli.targets["image"][0], output.pooler_output[0])
    close(stimuli.targets["layout"][0], patches.reshape(4, 2, 4, 2, 16).mean((1, 3)).ravel())


def test_wide_layers_are_projected_by_fixed_signs_that_keep_lengths():
    grids = torch.randn(8, 1280, 4, 4, generator=torch.Generator().manual_seed(0))
    rows = networks.reduce_grid(grids)
    assert rows.shape == (8, 2048) and networks.middle_layer(32) == 11
    np.testing.assert_allclose(rows.norm(dim=1), (16 * 1280) ** 0.5, rtol=0.06)
    # Were these to change, old models would stop matching new galleries.
    assert "".join("+" if sign > 0 else "-" for sign in networks._projection(1280)[-1, -16:]) == "+-+++-+-+---+---"


def test_threads_change_nothing_and_are_put_back(pictures, dino):
    before, results = torch.get_num_threads(), []
    for n_threads in (1, 3):
        torch.set_num_threads(n_threads)
        results.append(embed_pictures(pictures, backbone=dino).targets["layout"])
        assert torch.get_num_threads() == n_threads
    torch.set_num_threads(before)
    close(*results)


def test_one_network_is_in_memory_at_a_time(pictures, clip, describers, monkeypatch):
    alive, loads = weakref.WeakSet(), []

    def watched(load):
        def wrapper(weights, device):
            loads.append((weights.folder.name, len(alive)))
            alive.add(network := load(weights, device))
            return network

        return wrapper

    for name in ("load_backbone", "Captioner", "DepthModel"):
        monkeypatch.setattr(networks, name, watched(getattr(networks, name)))
    embed_pictures(pictures[:1], backbone=clip, **describers)
    assert loads == [("clip", 0), ("depth", 0), ("blip", 0), ("clip", 0)] and not alive


def test_a_cameras_picture_is_decoded_smaller_and_embeds_alike(dino, tmp_path, monkeypatch):
    (picture,) = draw_pictures(tmp_path, 1, 1)
    Image.open(picture.path).resize((2000, 1500)).save(picture.path)
    assert embedder._open_all([picture.path])[0].size == (1000, 750)
    smaller = embed_pictures([picture], backbone=dino).targets["image"]
    monkeypatch.setattr(embedder, "ENOUGH_PIXELS", None)
    np.testing.assert_allclose(smaller, embed_pictures([picture], backbone=dino).targets["image"], atol=0.02)


def test_a_broken_picture_is_found_before_any_network_is_needed(dino, tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "load_backbone", lambda *_: pytest.fail("It was loaded."))
    (picture,) = draw_pictures(tmp_path, 1, 1)
    picture.path.write_bytes(picture.path.read_bytes()[:-500])
    with pytest.raises(InputError, match="Cannot open the picture"):
        embed_pictures([picture], backbone=dino)


def test_a_blip_2_from_before_it_named_an_image_token_writes_the_same(pictures, describers, tmp_path):
    config = shutil.copytree(describers["captioner"], tmp_path / "old") / "config.json"
    config.write_text(json.dumps({k: v for k, v in json.loads(config.read_text()).items() if k != "image_token_index"}))
    images = [open_picture(picture.path) for picture in pictures]
    new, old = (
        networks.Captioner(Weights.find(folder), torch.device("cpu"))(images)
        for folder in (describers["captioner"], config.parent)
    )
    assert old == new and len(set(new)) > 1


def test_a_flat_depth_map_is_embedded(pictures, dino, tmp_path):
    flat = tiny.tiny_depth_model(tmp_path, flat=True)
    rows = embed_pictures(pictures[:2], backbone=dino, modalities=["depth"], depth_model=flat).targets["depth"]
    close(rows[0], rows[1])


def test_like_repeats_every_modality_for_other_pictures(full, like, pictures):
    gallery = embed_pictures(pictures[3:5], like=like)
    assert gallery.sources == full.sources and "layer=3" in gallery.sources["layout"]
    for modality in ("image", "depth", "layout"):
        close(gallery.targets[modality], full.targets[modality][3:5])


def test_a_folder_is_known_by_its_contents(full, like, pictures, clip, tmp_path):
    moved = shutil.copytree(clip, tmp_path / "moved")
    gallery = embed_pictures(pictures[:1], like=like, backbone=moved, modalities=["image", "layout"])
    assert gallery.sources["layout"] == full.sources["layout"]
    assert gallery.sources["image"].split(" ")[0] == full.sources["image"].split(" ")[0]
    with pytest.raises(InputError, match="The model was trained on open_clip:sha256"):
        embed_pictures(pictures, like=like, backbone=tiny.tiny_open_clip(moved, seed=1))


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ({}, {}, "names no backbone"),
        ({"image": DEFAULT}, {"modalities": ["text"]}, "has no text modality, only image"),
        ({"text": f"{DEFAULT} captions=file"}, {}, "Give `captions`"),
        ({"layout": f"{DEFAULT} layer=11 grid=2x2x512"}, {}, "made in another way"),
        ({"layout": f"{DEFAULT} layer=11 grid={networks.LAYOUT_RECIPE}"}, {"layer": 5}, "that of layer 11"),
        ({"image": "open_clip:sha256:00 folder=/gone"}, {}, "Name a copy with `backbone`"),
    ],
)
def test_like_refuses_what_it_cannot_repeat(pictures, tmp_path, sources, options, message):
    Stimuli(["1"], ["one"], {"image": np.ones((1, 2), np.float32)}, sources).save(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        embed_pictures(pictures, like=tmp_path / "model", **options)


def test_words_and_captions_share_the_text_space(full, like, pictures, clip):
    words = embed_words(["C", "C#", "red star"], like=like)
    captioned = embed_pictures(pictures[:1], backbone=clip, modalities=["text"], captions={pictures[0].id: "red star"})
    assert list(words.targets) == ["text"] and words.concepts[1] == "C#"
    assert words.sources["text"].split(" ")[0] == full.sources["text"].split(" ")[0]
    close(words.targets["text"][2], captioned.targets["text"][0])


def test_a_transformers_clip_gives_projected_embeddings(pictures, tmp_path):
    folder = tiny.tiny_transformers_clip(tmp_path)
    captions = {pictures[0].id: "red star", pictures[1].id: "fish"}
    targets = embed_pictures(pictures[:2], backbone=folder, modalities=["image", "text"], captions=captions).targets
    images = [open_picture(picture.path) for picture in pictures[:2]]
    output = hf.CLIPModel.from_pretrained(folder)(
        **hf.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt"),
        **tiny.tiny_tokenizer()(list(captions.values()), padding=True, return_tensors="pt"),
    )
    for name, rows in targets.items():
        close(rows / np.linalg.norm(rows, axis=1, keepdims=True), output[f"{name}_embeds"])

    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        embed_words(["red", "blue"], backbone=folder)


def test_a_classifier_without_a_pooler_gives_its_class_token(pictures, tmp_path):
    model = hf.ViTForImageClassification(hf.ViTConfig(num_hidden_layers=2, **tiny.VISION)).eval()
    processor = hf.ViTImageProcessor(**tiny.SQUARE)
    stimuli = embed_pictures(pictures[:1], backbone=tiny.save(tmp_path, model, processor))
    tokens = model.vit(**processor(open_picture(pictures[0].path), return_tensors="pt")).last_hidden_state
    close(stimuli.targets["image"], tokens[:, 0])


def test_a_model_that_masks_at_random_is_refused(pictures, tmp_path):
    model = hf.ViTMAEModel(hf.ViTMAEConfig(num_hidden_layers=1, **tiny.VISION))
    with pytest.raises(InputError, match="differently each time"):
        embed_pictures(pictures, backbone=tiny.save(tmp_path, model, hf.ViTImageProcessor(**tiny.SQUARE)))


@pytest.mark.parametrize("damage", ["gone", "one missing", "cut short"])
@pytest.mark.parametrize("which", ["clip", "dino", "captioner", "depth_model"])
def test_missing_weights_are_an_error(pictures, clip, dino, describers, tmp_path, which, damage):
    folder = shutil.copytree({"clip": clip, "dino": dino, **describers}[which], tmp_path / "copy")
    file = next(folder.glob("*.safetensors"))
    if damage == "gone":
        file.unlink()
    elif damage == "one missing":
        drop_weights(folder, file.name, "fc")
    else:
        file.write_bytes(file.read_bytes()[:-100])
    options = {
        "captioner": {"backbone": clip, "modalities": ["text"], which: folder},
        "depth_model": {"backbone": dino, "modalities": ["depth"], which: folder},
    }.get(which, {"backbone": folder, "modalities": ["image"]})
    with pytest.raises(InputError, match=r"Cannot load the .*copy"):
        embed_pictures(pictures[:1], **options)


def test_weights_of_the_wrong_shape_are_an_error(pictures, dino, tmp_path):
    config = shutil.copytree(dino, tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"mlp_ratio": 2}))
    with pytest.raises(InputError, match="wrong shape"):
        embed_pictures(pictures, backbone=config.parent)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modalities": ["text"]}, "no text tower"),
        ({"modalities": ["smell"]}, "Choose from image, text, depth, layout"),
        ({"layer": 5}, "from 1 to 4"),
        ({"backbone": "open_clip:ViT-H-14"}, "has the tags laion2b_s32b_b79k"),
        ({"backbone": "./nowhere"}, "neither a folder nor"),
    ],
)
def test_impossible_requests_name_the_fix(pictures, dino, options, message):
    with pytest.raises(InputError, match=message):
        embed_pictures(pictures, **{"backbone": dino} | options)


def test_the_default_backbone_has_the_papers_shapes(monkeypatch, tmp_path):
    """The real architecture on the meta device, asked for by its real name."""
    asked = []
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for repository in ("laion--CLIP-ViT-H-14-laion2B-s32B-b79K", "timm--vit_base_patch32_clip_224.openai"):
        (snapshot := tmp_path / f"models--{repository}" / "snapshots" / ("a" * 40)).mkdir(parents=True)
        (snapshot / "open_clip_model.safetensors").touch()

    def create(name, pretrained, device, force_quick_gelu, **preprocessing):
        asked.append((name, Path(pretrained).name, force_quick_gelu))
        assert preprocessing["image_mean"] == open_clip.OPENAI_DATASET_MEAN
        with torch.device("meta"):
            model = open_clip.CLIP(**open_clip.get_model_config(name))
        return model, open_clip.image_transform(model.visual.image_size, is_train=False)

    monkeypatch.setattr(open_clip, "create_model_from_pretrained", create)
    backbone = networks.load_backbone(Weights.find(DEFAULT), torch.device("meta"))
    images, grids = backbone.embed_images([Image.new("RGB", (500, 500))], networks.middle_layer(backbone.n_layers))
    assert (backbone.n_layers, images.shape, grids.shape) == (32, (1, 1024), (1, 1280, 16, 16))
    assert Weights.find(DEFAULT).open_clip_tag()["hf_hub"] == Weights.find(DEFAULT).repository().name + "/"
    networks.load_open_clip(Weights.find("open_clip:ViT-B-32/openai"), torch.device("meta"))
    assert asked == [
        ("ViT-H-14", "open_clip_model.safetensors", False),
        ("ViT-B-32", "open_clip_model.safetensors", True),
    ]


def test_a_stopped_run_goes_on_but_never_from_stale_work(dino, tmp_path, monkeypatch):
    pictures, seen, limit = draw_pictures(tmp_path / "pictures", 3, 2), [], [4]
    look = embedder._Embedder._forward

    def counted(self, backbone, images, layer):
        if len(seen) >= limit[0]:
            raise KeyboardInterrupt
        seen.extend(images)
        return look(self, backbone, images, layer)

    def n_embedded(**options):
        seen.clear()
        resumed = embed_pictures(pictures, journal=tmp_path / "journal", **options)
        count = len(seen)
        for name, rows in embed_pictures(pictures, **options).targets.items():
            close(resumed.targets[name], rows)
        return count

    monkeypatch.setattr(embedder, "BATCH_SIZE", 2)
    monkeypatch.setattr(embedder._Embedder, "_forward", counted)
    folder = shutil.copytree(dino, tmp_path / "dino")
    with pytest.raises(KeyboardInterrupt):
        embed_pictures(pictures, backbone=folder, journal=tmp_path / "journal")
    limit[0] = 99
    assert n_embedded(backbone=folder) == 2
    Image.new("RGB", (40, 40), "red").save(pictures[0].path)
    assert n_embedded(backbone=folder) == 1
    assert n_embedded(backbone=folder, layer=1) == 6
    assert n_embedded(backbone=tiny.tiny_dinov2(folder, seed=1)) == 6
