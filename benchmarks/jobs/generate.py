"""Greedy decoding with a small language model of random weights, as a plain script."""

import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

TOKENS = 16
shape = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
device = "cuda" if torch.cuda.is_available() else "cpu"
with torch.device(device):
    model = LlamaForCausalLM(LlamaConfig(**shape, num_hidden_layers=2)).bfloat16().eval()
    prompt = torch.randint(32_000, (2, 40))

start = time.perf_counter()
model.generate(prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False).tolist()
print(f"{TOKENS / (time.perf_counter() - start):.2f} tokens/s")
