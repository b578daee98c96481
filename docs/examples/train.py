"""Three steps of an attention layer whose scores have drifted to about -128."""

import torch
from torch.nn import functional

torch.manual_seed(0)
project = torch.nn.Linear(256, 768).cuda()
optimizer = torch.optim.AdamW(project.parameters())
tokens = torch.randn(2, 192, 256).cuda()
for step in range(3):
    with torch.autocast("cuda", torch.bfloat16):
        query, key, value = project(tokens).view(2, 192, 3, 4, 64).permute(2, 0, 3, 1, 4)
        query, key = functional.layer_norm(query, [64]) + 16, functional.layer_norm(key, [64]) - 1
        loss = functional.scaled_dot_product_attention(query, key, value).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
