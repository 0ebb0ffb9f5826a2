import random

from composer.prefix.placeholders import replace_in_strings


def test_a_path_is_replaced_in_place_and_can_be_restored():
    generator = random.Random(15)
    old = b"/" + b"p" * 60
    for _ in range(500):
        new = b"/" + b"n" * generator.randint(1, 60)
        parts = (b"", b"-I", b"/lib", b":", old, old, b"\xff")
        strings = [b"".join(generator.choices(parts, k=generator.randint(0, 5))) for _ in range(6)]
        data = b"\0".join(strings) + b"\0"
        expected = b"\0".join(text.replace(old, new).ljust(len(text), b"\0") for text in strings) + b"\0"
        assert replace_in_strings(data, old, new) == expected
        assert replace_in_strings(expected, new, old) == data


def test_a_string_never_grows_into_its_neighbour():
    assert replace_in_strings(b"/a/x\0\0next\0", b"/a", b"/abc") == b"/a/x\0\0next\0"
    assert replace_in_strings(b"/a/x\0\0\0next\0", b"/a", b"/abc") == b"/abc/x\0next\0"
    assert replace_in_strings(b"/a/x", b"/a", b"/b") == b"/a/x"
