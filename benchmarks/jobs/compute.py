"""A whole process that is bound by the CPU, for about half a second."""

print(sum(number * number % 7 for number in range(2_000_000)))
