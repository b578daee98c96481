# /// script
# dependencies = ["torch"]
# ///
"""A case that takes 60% of the card's memory, so that two copies cannot be alive together."""

import torch


def bench_hungry(device):
    held = torch.zeros(int(0.6 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device=device)
    layer = torch.nn.Conv2d(128, 128, 3).to(device).half().requires_grad_(False)
    images = torch.ones(32, 128, 96, 96, device=device, dtype=torch.float16)
    return lambda: (layer(images).shape, held.shape)
