import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax


def bench_layers():
    key = jax.random.key(0)
    images, kernel = (jax.random.normal(key, s) for s in ((32, 128, 56, 48), (256, 128, 3, 3)))
    layer = jax.jit(lambda x, w: jax.nn.gelu(jax.lax.conv(x, w, (1, 1), "SAME")).mean())
    return lambda: layer(images, kernel)
