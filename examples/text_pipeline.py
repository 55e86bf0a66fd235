"""Reads lines of text, and turns them into padded batches of word numbers.

Run it as `python examples/text_pipeline.py FILE WORD...`.
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from opsmith import Bool, Graph, Int64, Operand, Session, String, Variant, iterator_of
from opsmith.errors import OutOfRangeError
from opsmith.ops import Ops

PADDING, UNKNOWN, FIRST_WORD = 0, 1, 2


def word_numbers(
    ops: Ops, path: str, vocabulary: Sequence[str], batch_size: int
) -> Operand[Variant]:
    """A dataset of batches, with a row for each line that is not blank or a comment."""
    init = ops.with_init_scope()
    table = init.hash_table_v2(String, Int64, shared_name="vocabulary")
    numbers = np.arange(len(vocabulary), dtype=np.int64) + FIRST_WORD
    init.lookup_table_import_v2(table, init.constant(vocabulary, String), numbers)

    def has_words(ops: Ops, line: Operand[String]) -> Operand[Bool]:
        return ~ops.static_regex_full_match(line, r"\s*(#.*)?")

    def split(ops: Ops, line: Operand[String]) -> Operand[String]:
        return ops.string_split_v2(ops.string_lower(line)[None], "").values

    def look_up(ops: Ops, words: Operand[String]) -> Operand[Int64]:
        return ops.lookup_table_find_v2(table, words, ops.constant(UNKNOWN, Int64))

    lines = ops.text_line_dataset(path, compression_type="", buffer_size=1 << 16)
    kept = ops.filter_dataset(lines, [], has_words)
    words = ops.map_dataset(kept, [], split)
    rows = ops.map_dataset(words, [], look_up)
    return ops.padded_batch_dataset_v2(
        rows, batch_size, [[-1]], padding_values=[PADDING], drop_remainder=False
    )


def batches(
    path: str, vocabulary: Sequence[str], batch_size: int = 2
) -> Iterator[NDArray[np.int64]]:
    graph = Graph()
    ops = Ops(graph)
    dataset = word_numbers(ops, path, vocabulary, batch_size)
    (batch,) = ops.iterator_get_next(iterator_of(ops, dataset))
    with Session(graph) as session:
        while True:
            try:
                yield session.run(batch)
            except OutOfRangeError:
                return


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for each in batches(sys.argv[1], sys.argv[2:]):
        print(each.tolist())
