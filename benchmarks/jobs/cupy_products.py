import cupy


def bench_products():
    left, right = cupy.ones((3072, 5120), "float32"), cupy.ones((5120, 7168), "float32")
    return lambda: cupy.tanh(left @ right).sum()
