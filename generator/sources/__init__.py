"""Reads ops from registry folders, OpLists, op libraries, the wheel and ApiDefs."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opsmith.generator.sources.api_defs import attach_api_defs
from opsmith.generator.sources.bundled import BUNDLED_REGISTRY
from opsmith.generator.sources.catalog import Catalog, SourceOp, merge_catalogs
from opsmith.generator.sources.files import read_source
from opsmith.generator.sources.prose import with_bundled_prose
from opsmith.generator.sources.wheel import read_wheel

__all__ = [
    "BUNDLED_REGISTRY",
    "Catalog",
    "SourceOp",
    "read_sources",
    "with_bundled_prose",
]

_MAX_CHILDREN = 4  # each holds TensorFlow's library in memory


def read_sources(
    paths: Sequence[Path],
    *,
    from_tensorflow: bool = False,
    api_defs: Sequence[Path] = (),
) -> Catalog:
    """The ops of all these sources or, given none, of the bundled registry."""
    if not paths and not from_tensorflow:
        paths = [BUNDLED_REGISTRY]
    # Threads, since an op library is read by waiting for a child process.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_CHILDREN)) as pool:
        each = pool.map if len(paths) > 1 else map
        catalogs = list(each(read_source, paths))
    if from_tensorflow:
        catalogs.append(read_wheel())
    return attach_api_defs(merge_catalogs(catalogs), api_defs)
