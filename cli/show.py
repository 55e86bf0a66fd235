"""`opsmith show`."""

import dataclasses
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.registries import RegistryOption
from opsmith.cli.terminal import JsonOption, print_json, say

if TYPE_CHECKING:
    from opsmith.cli.op_report import AttrReport, KernelReport, OpReport

_WIDTH = 88


def show(
    op: Annotated[
        str,
        typer.Argument(
            help="Such as MatMul, mat_mul, or a familiar name: reduce_mean."
        ),
    ],
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what an op computes, with its signature, dtypes and attrs.

    With TensorFlow installed, also its remarks and the dtypes that have a kernel.
    """
    from opsmith.cli.op_report import report_op

    report = report_op(op, registry or [])
    if as_json:
        print_json(dataclasses.asdict(report))
        return
    arguments = {"Inputs": report.inputs, "Outputs": report.outputs}
    sections = [
        _heading(report),
        _wrapped(report.summary),
        _section(
            f"For {op} as in TensorFlow's Python or NumPy, see",
            [(f"{name}: {summary}", "") for name, summary in report.see_also.items()],
        ),
        report.deprecation,
        _signature(report),
        *(
            _section(title, [(f"{a.name}: {a.type}", a.description) for a in each])
            for title, each in arguments.items()
        ),
        _section("Attrs", [(_attr_facts(a), a.description) for a in report.attrs]),
        report.kernels and _kernels(report.kernels),
        report.description,
        report.example and f"Example\n{textwrap.indent(report.example, '  ')}",
    ]
    say("\n\n".join(section for section in sections if section))


def _heading(report: "OpReport") -> str:
    notes = [
        report.group and f"group {report.group}",
        report.method and f"method Ops.{report.method}",
        "stateful" if report.stateful else None,
        None if report.signature else "internal, so it has no class",
    ]
    text = ", ".join(filter(None, notes))
    return f"{report.name} ({text})" if text else report.name


def _signature(report: "OpReport") -> str | None:
    if report.signature is None:
        return None
    import black
    from black.mode import TargetVersion

    owner, _, rest = report.signature.partition(".")
    text = black.format_str(f"def {rest}: ...", mode=black.Mode({TargetVersion.PY311}))
    return f"{owner}.{text.strip().removeprefix('def ').removesuffix(': ...')}"


def _attr_facts(attr: "AttrReport") -> str:
    facts = [f"{attr.name}: {attr.type}"]
    if attr.default is not None:
        facts[0] += f" = {attr.default}"
    if attr.inferred:
        facts.append("from the inputs")
    if attr.minimum is not None:
        facts.append(f"{'length ' * (attr.type != 'int')}at least {attr.minimum}")
    if attr.allowed:
        facts.append(f"one of {', '.join(attr.allowed)}")
    return "; ".join(facts)


def _kernels(kernels: "KernelReport") -> str:
    lines = ["none"] if kernels.dtypes is None else ["yes, with no limit on dtypes"]
    if kernels.dtypes:
        lines = [f"{attr}: {', '.join(each)}" for attr, each in kernels.dtypes.items()]
    title = f"CPU kernels in TensorFlow {kernels.release}"
    return _section(title, [(line, "") for line in lines])


def _wrapped(prose: str, indent: int = 0) -> str:
    """Prose that has line breaks of its own keeps them."""
    return prose if "\n" in prose else textwrap.fill(prose, _WIDTH - indent)


def _section(title: str, entries: list[tuple[str, str]]) -> str:
    lines = [title] if entries else []
    for facts, prose in entries:
        lines += textwrap.wrap(
            facts, _WIDTH, initial_indent="  ", subsequent_indent="    "
        )
        lines += textwrap.indent(_wrapped(prose, 6), "      ").splitlines()
    return "\n".join(lines)
