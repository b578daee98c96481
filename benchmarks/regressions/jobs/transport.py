import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def bench_transport(n=60):
    rng = np.random.default_rng(1)
    cost = rng.random(n * n)
    rows = sparse.vstack(
        [sparse.kron(sparse.eye(n), np.ones((1, n))), sparse.kron(np.ones((1, n)), sparse.eye(n))]
    ).tocsr()
    return lambda: linprog(cost, A_eq=rows, b_eq=np.ones(2 * n), method="highs").fun
