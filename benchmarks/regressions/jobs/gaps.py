from more_itertools import pairwise

print(max(later - earlier for earlier, later in pairwise([n * n for n in range(200_000)])))
