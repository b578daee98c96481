"""A script as people have them: seconds of imports, a short loop, and a rate of its own."""

import time

import torch
from transformers import WhisperConfig, WhisperModel

shape = {"d_model": 1024, "encoder_layers": 6, "decoder_layers": 1, "encoder_ffn_dim": 4096}
config = WhisperConfig(**shape, encoder_attention_heads=16, decoder_attention_heads=16)
with torch.device("cuda"):
    encoder = WhisperModel(config).encoder.half().eval()
    mel = torch.randn(16, 80, 3000, dtype=torch.float16)

with torch.inference_mode():
    for steps in (3, 20):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            encoder(mel)
        torch.cuda.synchronize()
print(f"{steps / (time.perf_counter() - start):.2f} it/s")
