"""What the generator knows of each op, with every Python name settled."""

from dataclasses import dataclass

from opsmith.protos.messages import AttrValue


@dataclass(frozen=True)
class Attr:
    name: str
    python_name: str
    """Empty if the inputs determine the attr, so that it is no parameter."""
    kind: str
    """The kind of the value, or of each value of a list: `int`, `type`, ..."""
    is_list: bool
    allowed_dtypes: tuple[int, ...]
    """`DataType` numbers, ascending. Empty allows all."""
    allowed_strings: tuple[bytes, ...]
    minimum: int | None
    default: AttrValue | None
    own_default: AttrValue | None
    """The OpDef's, whatever an ApiDef says."""
    default_is_changed: bool
    """Whether the default is an ApiDef's, and so unknown to the builder."""
    is_derivable: bool
    """Whether the runtime works the value out if the caller leaves it out."""
    doc: str


@dataclass(frozen=True)
class Arg:
    """An input or an output."""

    name: str
    python_name: str
    dtype: int | None
    """The `DataType` number, unless `type_attr` gives the dtype."""
    type_attr: Attr | None
    count_attr: Attr | None
    is_ref: bool
    doc: str

    @property
    def is_list(self) -> bool:
        has_type_list = self.type_attr is not None and self.type_attr.is_list
        return has_type_list or self.count_attr is not None


@dataclass(frozen=True)
class Alias:
    """A further name for an op, from an ApiDef's endpoint."""

    class_name: str | None
    method_name: str | None
    is_deprecated: bool


@dataclass(frozen=True)
class OpModel:
    name: str
    class_name: str
    method_name: str | None
    """None for an op that an ApiDef hides from `Ops`."""
    function_name: str
    """The same name, which a hidden op has too."""
    aliases: tuple[Alias, ...]
    module: str
    inputs: tuple[Arg, ...]
    attrs: tuple[Attr, ...]
    outputs: tuple[Arg, ...]
    """Like `inputs` and `attrs`, in the OpDef's order."""
    positional: tuple[Arg | Attr, ...]
    """The parameters of `create` between the scope and the `*`."""
    keyword: tuple[Attr, ...]
    """The parameters of `create` between the `*` and `name`."""
    members: tuple[tuple[str, Arg | Attr], ...]
    """Each parameter of `create`, with the name of the member that reads it."""
    is_stateful: bool
    deprecation: str | None
    summary: str
    description: str
    example: str
    url: str | None


@dataclass(frozen=True)
class PackageModel:
    ops: tuple[OpModel, ...]
    notes: tuple[str, ...]
    """Names that could not be given as asked, and why."""
