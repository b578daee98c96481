# /// script
# dependencies = [
#   "diffusers==0.44.0", "torch==2.11.0", "torchvision==0.26.0", "transformers==5.27.1",
# ]
# ///
"""Runs published architectures on torch's meta device, which has shapes and strides but no values.

Each model takes a step of training in one precision and layout, and infers in another.
"""

from collections.abc import Callable, Iterator
from typing import Any

import diffusers
import torch
import torchvision
import transformers
from torch import bfloat16, float16, float32

Inputs = Callable[[int], dict[str, Any]]  # the keywords of a call, for a batch of that size
_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

# The dtype and whether channels come last: for training, and then for inference.
MIXED = (bfloat16, True), (float16, False)
PLAIN = (float32, False), (float16, True)
HALF = (float16, False), (float32, True)
LANGUAGE = (bfloat16, False), (float16, False)


def floats(**shapes: tuple[int, ...]) -> Inputs:
    return lambda batch: {name: torch.empty(batch, *shape) for name, shape in shapes.items()}


def tokens(length: int, *names: str) -> Inputs:
    return lambda batch: {name: torch.zeros(batch, length, dtype=torch.long) for name in names}


def both(one: Inputs, other: Inputs) -> Inputs:
    return lambda batch: one(batch) | other(batch)


def vision() -> Iterator[tuple[Any, Inputs, int, Any]]:
    """Each model, with its inputs, its batch size in training, and its precisions."""
    images, clips = floats(x=(3, 224, 224)), floats(x=(3, 16, 112, 112))
    for name, inputs, batch, precisions in (
        ("resnet50", images, 32, MIXED),
        ("resnet50", images, 32, PLAIN),
        ("resnext50_32x4d", images, 16, HALF),
        ("mobilenet_v3_large", images, 32, MIXED),
        ("efficientnet_b0", images, 16, PLAIN),
        ("convnext_tiny", images, 16, MIXED),
        ("shufflenet_v2_x1_0", images, 16, MIXED),
        ("vgg16", images, 8, HALF),
        ("vit_b_16", images, 32, MIXED),
        ("swin_t", images, 16, LANGUAGE),
        ("r3d_18", clips, 2, MIXED),
        ("r2plus1d_18", clips, 2, HALF),
    ):
        yield torchvision.models.get_model(name), inputs, batch, precisions
    inception = torchvision.models.inception_v3(aux_logits=False, init_weights=False)
    yield inception, floats(x=(3, 299, 299)), 16, MIXED
    deeplab = torchvision.models.get_model("deeplabv3_resnet50", weights_backbone=None)
    yield deeplab, floats(x=(3, 513, 513)), 2, HALF


def speech_and_language() -> Iterator[tuple[Any, Inputs, int, Any]]:
    def model(name: str, head: str, **sizes: object) -> Any:
        config = getattr(transformers, f"{name}Config")(**sizes)
        return getattr(transformers, f"{name}{head}")(config)

    large = {"d_model": 1280, "num_mel_bins": 128, "encoder_layers": 1, "decoder_layers": 1}
    for side in ("encoder", "decoder"):
        large |= {f"{side}_attention_heads": 20, f"{side}_ffn_dim": 5120}
    speech = both(floats(input_features=(128, 3000)), tokens(64, "decoder_input_ids"))
    yield model("Whisper", "Model", **large), speech, 2, LANGUAGE
    steady = {"num_hidden_layers": 1, "layerdrop": 0, "apply_spec_augment": False}
    yield model("Wav2Vec2", "Model", **steady), floats(input_values=(80000,)), 4, HALF
    yield model("SpeechT5HifiGan", ""), floats(spectrogram=(128, 80)), 8, PLAIN
    text = tokens(512, "input_ids")
    yield model("Bert", "Model", num_hidden_layers=1), text, 16, PLAIN
    yield model("GPT2", "LMHeadModel", n_layer=1), text, 1, LANGUAGE
    pair = tokens(512, "input_ids", "decoder_input_ids")
    yield model("T5", "Model", num_layers=1), pair, 8, LANGUAGE
    for name, width, inner, heads, key_heads in (
        ("Llama", 2048, 8192, 32, 8),  # 3.2 1B
        ("Llama", 4096, 11008, 32, 32),  # 2 7B
        ("Qwen2", 896, 4864, 14, 2),  # 2.5 0.5B
    ):
        sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": 1}
        decoder = model(
            name, "Model", num_attention_heads=heads, num_key_value_heads=key_heads, **sizes
        )
        yield decoder, text, 4, LANGUAGE
        for batch in (3, 8, 64):  # a token at a time
            yield decoder, tokens(1, "input_ids"), batch, ((bfloat16, False),) * 2


def diffusion() -> Iterator[tuple[Any, Inputs, int, Any]]:
    latents = floats(sample=(4, 64, 64), timestep=(), encoder_hidden_states=(77, 768))
    yield diffusers.UNet2DConditionModel(cross_attention_dim=768), latents, 2, MIXED
    blocks = {
        f"{way.lower()}_block_types": [f"{way}{kind}Block2D"] * 4
        for way, kind in (("Down", "Encoder"), ("Up", "Decoder"))
    }
    autoencoder = diffusers.AutoencoderKL(block_out_channels=(128, 256, 512, 512), **blocks)
    yield autoencoder, floats(sample=(3, 256, 256)), 1, PLAIN
    video = diffusers.AutoencoderKLCogVideoX(layers_per_block=1)
    yield video, floats(sample=(3, 5, 64, 96)), 1, MIXED


def convert(tensor: Any, dtype: Any, is_last: bool) -> Any:
    if not tensor.is_floating_point():
        return tensor
    layout = _LAST.get(tensor.dim()) if is_last else None
    return tensor.to(dtype=dtype, memory_format=layout or torch.contiguous_format)


def run(model: Any, inputs: dict[str, Any], precision: tuple[Any, bool], trains: bool) -> None:
    """As under autocast, a batch norm keeps its weights in float32."""
    dtype, is_last = precision
    for module in model.train(trains).modules():
        own = float32 if "BatchNorm" in type(module).__name__ else dtype
        module._apply(lambda tensor, own=own: convert(tensor, own, is_last), recurse=False)
    with torch.set_grad_enabled(trains):
        result = model(**{name: convert(each, dtype, is_last) for name, each in inputs.items()})
    if trains:
        result = next(iter(result.values())) if isinstance(result, dict) else result
        result.backward(torch.empty_like(result))
        model.zero_grad()


if __name__ == "__main__":
    torch.set_default_device("meta")
    for family in (vision, speech_and_language, diffusion):
        for model, inputs, batch, (training, inference) in family():
            run(model, inputs(batch), training, trains=True)
            run(model, inputs(1), inference, trains=False)
