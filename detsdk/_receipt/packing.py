"""The digests of one part of a step, as a short text.

One digest of 64 bits covers all the tensors, in any order, and decides whether two parts are equal.
A tag of 12 or 24 bits for each tensor tells which of them differs.
"""

from __future__ import annotations

import string
import struct
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from detsdk._contracts.steps import Digests

_ALPHABET = f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/"
TAG_BASE = len(_ALPHABET)
_PAIRS = [first + second for first in _ALPHABET for second in _ALPHABET]
#: The characters of a short tag.
SHORT = 2
_MOST_WITH_LONG_TAGS = 64
_DEVICE = "device"


class Unpacked(NamedTuple):
    """What a packed part says."""

    digest: str
    #: One for each name. A long tag begins with the short one.
    tags: list[str]
    is_on_device: bool
    #: How many characters a tag has.
    width: int


def packed(digests: Digests) -> str:
    """The digest, the tags and the word "device" if that applies, with spaces between."""
    values = digests.values
    whole = xxh3_64_hexdigest(struct.pack(f"<{len(values)}Q", *sorted(values)))
    if len(values) > _MOST_WITH_LONG_TAGS:
        tags = [_PAIRS[each & 4095] for each in values]
    else:
        tags = [_PAIRS[each & 4095] + _PAIRS[each >> 12 & 4095] for each in values]
    return f"{whole} {''.join(tags)}{f' {_DEVICE}' * digests.is_on_device}"


def unpacked(text: str, count: int) -> Unpacked:
    """What `packed` has made of this many tensors. Raises ValueError if it is not that."""
    whole, tags, *rest = text.split(" ")
    width = SHORT if count > _MOST_WITH_LONG_TAGS else 2 * SHORT
    if len(tags) != width * count:
        raise ValueError(f"a part has {count} names and {len(tags) // width} tags")
    starts = range(0, len(tags), width)
    return Unpacked(whole, [tags[i : i + width] for i in starts], bool(rest), width)
