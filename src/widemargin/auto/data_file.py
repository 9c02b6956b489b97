"""Telling LIBSVM data from a table."""

import re

from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import decoding, open_bytes, refusal
from widemargin.tables.files import DETECT, TableOptions

_SAMPLE_CHARACTERS = 2**18
_WITH_PAIR = re.compile(r"(?:[^\s,;]++\s++|[\d,]++\s++)?(?:qid|[+-]?\d++):[^\s:;]*+(?:$|\s++[^\s:]*+:|\s++\S++$)")
_TWO_PAIRS = re.compile(r"[-+.\deE]++(?: ++\d++:[-+.\deE]++){2}")
_LABEL_ALONE = re.compile(r"[-+.\deE]++$")


def is_libsvm(path: StrPath, options: TableOptions = DETECT) -> bool:
    """Whether a file's first lines look like ``label index:value ...``. They need not be free of mistakes.

    To state anything about a table's layout is to say that the file is a table.
    """
    with open_bytes(path) as stream:
        if options != DETECT or stream.peek().startswith((b"PAR1", b"PK\x03\x04")):
            return False
        with decoding(stream, path, errors="replace") as text:
            sample = text.read(_SAMPLE_CHARACTERS).split("\n")
    lines = [line for line in (line.partition("#")[0].strip() for line in sample) if line][:100]
    pairs = [bool(_WITH_PAIR.match(line)) for line in lines]
    fitting = [pair or bool(_LABEL_ALONE.match(line)) for pair, line in zip(pairs, lines, strict=True)]
    if not lines:
        raise refusal(path, "the file has no rows of data")
    if 2 * sum(fitting) < len(lines):
        return False
    # Under a header, a column of times such as 12:30 passes for one pair a line, but not for two.
    return any(pairs) if fitting[0] else any(_TWO_PAIRS.match(line) for line in lines)
