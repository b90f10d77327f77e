"""Seeded damage to valid files."""

import gzip
import json
import random
import re

import numpy as np

import imgpipe
from tests.writers import SECRET

_HEADER_BYTES = 900
_BYTES = b"\0", b"\1", b"\n", b"9", b"\x80", b"\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"\0\0\xc0\x7f"
_NUMBERS = "", "0", "-1", "1,5", "nan", "1e308", "4294967296", SECRET
_VALUES = None, True, 0, -1, 1e308, 10**10, 2**70, "", "../x", [], [[]], {}


def damaged(content, chance):
    if content.startswith(b"{"):
        holder, key = chance.choice(list(_places(document := json.loads(content))))
        holder[key] = chance.choice(_VALUES)
        return json.dumps(document).encode()
    numbers = list(re.finditer(rb"\d[\d.]*", content[:_HEADER_BYTES]))
    if numbers and chance.random() < 0.4:
        number = chance.choice(numbers)
        return content[: number.start()] + chance.choice(_NUMBERS).encode() + content[number.end() :]
    for _ in range(chance.choice([1, 2, 8])):
        at, new = chance.randrange(min(len(content), _HEADER_BYTES)), chance.choice(_BYTES)
        content = content[:at] + new + content[at + len(new) :]
    return content


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def refusals(path, part, count):
    """The messages from reading an image, each time with other damage to one of its files."""
    chance, whole, messages = random.Random(0), part.read_bytes(), []
    is_packed = part.suffix in (".gz", ".mgz")
    for _ in range(count):
        content = damaged(gzip.decompress(whole) if is_packed else whole, chance)
        part.write_bytes(gzip.compress(content) if is_packed else content)
        try:
            assert np.isfinite(imgpipe.read(path).affine).all()
        except imgpipe.ImgpipeError as error:
            messages.append(str(error))
    part.write_bytes(whole)
    assert messages
    return messages
