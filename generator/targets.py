"""The kinds of package that the generator writes, and all in which they differ."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from opsmith.generator import render, tf_defaults, tf_reach, tf_render
from opsmith.generator.model import PackageModel
from opsmith.generator.sources import Catalog

Libraries = Mapping[str, Sequence[str]]
"""The names of each op library's ops, by its path from the package."""


class Target(NamedTuple):
    adapt: Callable[[Catalog], Catalog]
    """The catalog, with what the target itself changes in an op's API."""
    out_of_reach: Callable[[Catalog], Mapping[str, str]]
    """The ops that such a package cannot offer, each with the reason."""
    render: Callable[[PackageModel, str | None, Libraries], dict[str, str]]
    """The text of each Python file, by name, given the release and the libraries."""


TARGETS = {
    "opsmith": Target(
        lambda catalog: catalog,
        lambda catalog: {},
        lambda model, release, libraries: render.render_package(model, release),
    ),
    "tensorflow": Target(
        tf_defaults.with_raw_ops_defaults,
        tf_reach.out_of_reach,
        tf_render.render_package,
    ),
}
