"""`opsmith run`."""

from typing import Annotated, Any

import typer

from opsmith.cli.models import ModelArgument, PackageOption, TagOption, opened
from opsmith.cli.terminal import JsonOption, print_json, say
from opsmith.errors import OpsmithValueError


def run(
    model: ModelArgument,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="NAME=FILE",
            help="An input's .npy file, or an .npz file of several. May be repeated.",
        ),
    ] = None,
    signature: Annotated[
        str | None, typer.Option(help="By default, the only one or serving_default.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            metavar="TENSOR",
            help="Print this output or tensor. May be repeated.",
        ),
    ] = None,
    package: PackageOption = None,
    tag: TagOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a model on arrays from files, and print its outputs."""
    from opsmith.models.converting import chosen_signature, named_tensors, with_names_of
    from opsmith.models.opening import Ends, describe, ends_of
    from opsmith.models.samples import as_array, read_inputs

    source = opened(model, tag, package)
    _, ends = chosen_signature(source, signature)
    source = with_names_of(source, ends, outputs or ())
    fetched = named_tensors(
        source, {**ends.inputs, **ends.outputs}, outputs or list(ends.outputs)
    )
    if not fetched:
        raise OpsmithValueError("the model has no outputs of its own; give --output")
    needed = ends_of([*fetched.values()], source.tensors(ends.inputs).values()).inputs
    others = {key: x for key, x in needed.items() if x not in ends.inputs.values()}
    names = {**others, **ends.inputs}
    tensors = source.tensors(names)
    arrays = source.defaults(ends) | read_inputs(inputs or (), tensors)
    missing = [
        f"--input {key}=FILE ({describe(x)})"
        for key, x in tensors.items()
        if key not in arrays
        and x.name in needed.values()
        and x.op.type != "PlaceholderWithDefault"
    ]
    if missing:
        raise OpsmithValueError(f"the model needs {', '.join(missing)}")
    values = source.run(
        Ends(names, {key: x.name for key, x in fetched.items()}), arrays
    )
    results = {key: (fetched[key].dtype.name, as_array(x)) for key, x in values.items()}
    if as_json:
        print_json(
            {
                key: {"dtype": dtype, "shape": x.shape, "values": _plain(x.tolist())}
                for key, (dtype, x) in results.items()
            }
        )
        return
    for key, (dtype, array) in results.items():
        say(f"{key}: {dtype} {array.shape}\n{array}")


def _plain(value: Any) -> object:
    """JSON has no bytes, complex numbers, infinities or NaN, so those become text."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    is_finite = not isinstance(value, complex) and value - value == 0
    return value if is_finite else str(value)
