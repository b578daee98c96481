import pyparsing


def bench_parse():
    pair = pyparsing.Word(pyparsing.alphas) + "=" + pyparsing.Word(pyparsing.nums)
    return lambda: pair.parseString("width = 80").asList()
