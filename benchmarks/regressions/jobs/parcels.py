from shapely import Polygon


def bench_parcels():
    corners = [[(x, 0), (x + 1, 0), (x + 1, 2), (x, 2)] for x in range(300)]
    return lambda: sum(Polygon(each).area for each in corners)
