"""Functions from text, and random programs that plain Python can also run."""

import math
import random

import numpy as np

from imgpipe.compute.kernels import function_from


def defined(text, **names):
    return function_from(text.strip("\n") + "\n", {"np": np, "math": math, **names})


class RandomProgram:
    """A function of two lists of 6 whole numbers, with loops, branches and early exits."""

    def __init__(self, seed, oblivious):
        """The loops of an oblivious one do not depend on the data, so a CPU runs it in lanes."""
        self.random, self.oblivious = random.Random(seed), oblivious
        self.lines = ["def generated(a, b, n):", "    p, q, u = a[0], 1, n"]
        self.block(1, [], 5)
        self.lines += [
            "    for last in range(40):",
            "        b[last % 6] += (p + last) % 3",
            "    return p - q, u",
        ]
        self.text = "\n".join(self.lines)

    def index(self, counters):
        choices = [*counters, "u", "2", "-1", *(() if self.oblivious else ("p", "a[1]"))]
        return f"({self.random.choice(choices)} + {self.random.randrange(9)}) % 12 - 6"

    def number(self, counters, depth=2):
        pick = self.random.choice
        if not depth:
            return pick(["p", "q", "u", "3", "-7", *counters, f"{pick('ab')}[{self.index(counters)}]"])
        x, y = (self.number(counters, self.random.randrange(depth)) for _ in "xy")
        forms = ["{} + {}", "{} - {}", "{} * {}", "{} ^ {}", "{} & {}", "{} | {}", "{} or {}", "{} and {}"]
        forms += [
            "min({}, {})",
            "max({}, {})",
            "{} // (abs({}) + 1)",
            "{} % -(abs({}) + 1)",
            "{} >> ({} & 3)",
        ]
        return "(" + pick([*forms, "({0} if {0} < {1} else -{1})", "-9 < {} <= {}"]).format(x, y) + ")"

    def block(self, depth, counters, count, is_apart=False):
        pick = self.random.choice
        for _ in range(count):
            kind = pick(
                ["set", "store", "swap", "count", *(("if", "if", "for", "for", "exit") * (depth < 4))]
            )
            value, cell, pad = self.number(counters), f"[{self.index(counters)}]", "    " * depth
            same = f"{pick([*counters, 'u'])} % 3 == 1"
            if kind == "set":
                self.lines.append(f"{pad}{pick('pq')} = {value} % 101 - 50")
            elif kind == "store":
                self.lines.append(f"{pad}{pick('ab')}{cell} = {value} % 101 - 50")
            elif kind == "swap":
                self.lines.append(f"{pad}p, a{cell}, q = a{cell}, q, p")
            elif kind == "count":
                self.lines.append(f"{pad}{'q' if is_apart else 'u'} += 1")
            elif kind == "if":
                test = pick([f"{value} > 0", same])
                self.lines.append(f"{pad}if {test}:")
                self.block(depth + 1, counters, 2, is_apart or (test != same and self.oblivious))
                self.lines.append(f"{pad}else:")
                self.block(depth + 1, counters, 1, is_apart or (test != same and self.oblivious))
            elif kind == "for" and not is_apart:
                bounds = pick(["3", "4, -1, -2", "u % 3", *(() if self.oblivious else ("p % 4",))])
                self.lines.append(f"{pad}for i{depth} in range({bounds}):")
                self.block(depth + 1, [*counters, f"i{depth}"], 3)
            elif kind == "exit" and counters and not is_apart:
                ways = ["break", "continue", *(() if self.oblivious else ("return q, p",))]
                self.lines.append(f"{pad}if {same if self.oblivious else f'{value} > 5'}: {pick(ways)}")
            else:
                self.lines.append(f"{pad}pass")
