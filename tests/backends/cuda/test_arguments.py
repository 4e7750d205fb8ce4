"""Kernel arguments are packed by name, where the kernel's own source puts them."""

import struct

import pytest

from texturegpu.backends.cuda.arguments import Address, pack

SOURCE = """
#define COUNT 2
struct Start {
  int first;
  const f32* where[COUNT];  // padded before
};
struct Corner {
  int y, x;

  INLINE int sum() const { return y + x; }
};
struct Arguments : Start {
  f64 scale;
  Corner corner;
  int last;
};
"""
GIVEN = {"last": 5, "corner": {"x": 4, "y": -3}, "scale": 0.5, "where": [7, Address("out", 8)], "first": 1}


def test_the_order_and_padding_are_the_sources():
    words, blanks = pack(SOURCE, GIVEN)
    assert words.tobytes() == struct.pack("i4xqqdiii4x", 1, 7, 0, 0.5, -3, 4, 5)
    assert blanks == [(2, Address("out", 8))]


@pytest.mark.parametrize("change", [{"corner": {"y": 1}}, {"other": 1}, {"where": [7]}, {"last": 2**31}])
def test_what_the_kernel_does_not_take_is_refused(change):
    with pytest.raises((AssertionError, ValueError, OverflowError)):
        pack(SOURCE, GIVEN | change)
