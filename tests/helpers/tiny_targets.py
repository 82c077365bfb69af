"""Tiny random networks of the real architectures, saved as the hub lays them out. Each function returns its folder."""

import json

import torch

VISION = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "image_size": 32, "patch_size": 4}
TEXT = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
SQUARE = {"size": {"height": 32, "width": 32}}


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def tiny_open_clip(folder, width=24, seed=0):
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": width,
        "vision_cfg": {"image_size": 32, "patch_size": 4, "layers": 4, "width": 16, "head_width": 8},
        "text_cfg": {"context_length": 32, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1},
    }
    torch.manual_seed(seed)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


def tiny_dinov2(folder, seed=0):
    import transformers as hf

    torch.manual_seed(seed)
    model = hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(num_hidden_layers=4, **VISION))
    return save(folder, model, hf.BitImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE["size"]))


def tiny_tokenizer():
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = ["<s>", "<pad>", "<unk>", "</s>", "<image>", "red", "blue", "star", "fish", *(f"w{k}" for k in range(55))]
    tokenizer = Tokenizer(models.WordLevel({word: k for k, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 3)])
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def tiny_transformers_clip(folder):
    import transformers as hf

    torch.manual_seed(0)
    text = TEXT | {"vocab_size": 64, "bos_token_id": 0, "eos_token_id": 3}
    config = hf.CLIPConfig(text_config=text, vision_config=VISION | {"num_hidden_layers": 2}, projection_dim=12)
    processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE["size"])
    return save(folder, hf.CLIPModel(config), processor, tiny_tokenizer())


def tiny_captioner(folder):
    import transformers as hf

    torch.manual_seed(0)
    opt = {"model_type": "opt", "vocab_size": 64, "ffn_dim": 16, "word_embed_proj_dim": 16, "init_std": 0.5}
    config = hf.Blip2Config(
        vision_config=VISION | {"num_hidden_layers": 1, "initializer_range": 0.5},
        qformer_config=TEXT | {"vocab_size": 8, "initializer_range": 0.5},
        text_config=TEXT | opt | {"bos_token_id": 0, "eos_token_id": 3},
        num_query_tokens=4,
        image_token_index=4,
        initializer_range=0.5,
    )
    processor = hf.Blip2Processor(hf.BlipImageProcessor(**SQUARE), tiny_tokenizer(), num_query_tokens=4)
    return save(folder, hf.Blip2ForConditionalGeneration(config), processor)


def tiny_depth_model(folder, flat=False):
    import transformers as hf

    torch.manual_seed(0)
    backbone = hf.Dinov2Config(num_hidden_layers=2, out_indices=[1, 2], reshape_hidden_states=False, **VISION)
    config = hf.DepthAnythingConfig(
        backbone_config=backbone, patch_size=4, reassemble_hidden_size=16, reassemble_factors=[2, 1],
        neck_hidden_sizes=[8, 8], fusion_hidden_size=8, head_hidden_size=8, initializer_range=0.2,
    )  # fmt: skip
    model = hf.DepthAnythingForDepthEstimation(config)
    torch.nn.init.constant_(model.head.conv3.weight, 0 if flat else 1)
    return save(folder, model, hf.DPTImageProcessor(keep_aspect_ratio=True, ensure_multiple_of=4, **SQUARE))
