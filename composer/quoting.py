"""One quoting rule for each language that composer writes."""

import os
import re


def quote_sh(text: object) -> str:
    """Quote for sh. Unlike shlex.quote, always add quotes: zsh expands a bare word that starts with `=`."""
    return "'" + str(text).replace("'", "'\\''") + "'"


def quote_fish(text: object) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", str(text)) + "'"


def quote_csh(text: object) -> str:
    """Quote for csh. Escapes go outside the quotes, where tcsh's backslash_quote does not affect them."""
    return "'" + re.sub(r"['\\!]", r"'\\\g<0>'", str(text)).replace("\n", "\\\n") + "'"


def quote_tcl_bytes(text: object) -> str:
    """Quote for Tcl in ASCII, with one Tcl character for each byte of the text."""
    escaped = re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", os.fsencode(str(text)).decode("latin-1"))
    return '"' + re.sub("[^ -~]", lambda match: f"\\u{ord(match[0]):04x}", escaped) + '"'


def quote_lua(text: object) -> str:
    """Quote for Lua 5.1 or later in ASCII, with a decimal escape for every other byte."""
    escaped = re.sub(r'[\\"]', r"\\\g<0>", os.fsencode(str(text)).decode("latin-1"))
    return '"' + re.sub("[^ -~]", lambda match: f"\\{ord(match[0]):03}", escaped) + '"'


def quote_cmake(text: object) -> str:
    return '"' + re.sub(r'([\\"$@])', r"\\\1", str(text)) + '"'


def quote_in_flags(text: str) -> str:
    """Quote one word of a space-separated list, only if needed, since not every consumer removes quotes."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"' if re.search(r"\s", text) else text


FILTERS = {
    "sh": quote_sh,
    "fish": quote_fish,
    "csh": quote_csh,
    "tcl_bytes": quote_tcl_bytes,
    "lua": quote_lua,
}
