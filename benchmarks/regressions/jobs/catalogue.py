from pydantic import BaseModel


class Prices(BaseModel):
    by_item: dict


class Shop(BaseModel):
    prices: Prices


def bench_shops():
    prices = Prices(by_item={number: [number, 0.5] for number in range(10_000)})
    return lambda: len([Shop(prices=prices) for _ in range(30)])
