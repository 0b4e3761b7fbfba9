"""Export to ONNX. Needs the `onnx` extra."""

import os
import re
import warnings
from typing import Any

import torch
from torch.export.graph_signature import OutputKind

from torch_inplace._extension import ops

try:
    from torch_inplace._onnx import segments, translations, values
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"torch_inplace.onnx needs {error.name}. Run: python -m pip install onnxscript",
        name=error.name,
    ) from None

__all__ = ["export"]

# Only derivatives and `max_norm` call the other private operators. Writes become
# copies.
_TRANSLATIONS = {
    getattr(ops, f"_{function.__name__}").default: function
    for function in (
        translations.scatter,
        translations.gather,
        translations.select,
        translations.copy,
        translations.concat,
        segments.group,
        segments.group_offsets,
        segments.segment_reduce,
        segments.segment_softmax,
    )
} | {ops._repeats.default: translations.refuse_repeats}
_KEEPS_NO_STATE = (
    "the model writes to its own `{}`, but an ONNX model keeps no state: every run would start "
    "from the exported value. Pass it to forward and return it"
)


def export(
    model: torch.nn.Module | torch.export.ExportedProgram,
    args: tuple[Any, ...] = (),
    f: str | os.PathLike[str] | None = None,
    **options: Any,
) -> torch.onnx.ONNXProgram:
    """`torch.onnx.export`, with the same arguments, for a model that uses torch_inplace.

    The result holds standard ONNX operators only. A `ValueError` gives the reason where ONNX
    cannot express the model, as when it writes to one of its own buffers.

    >>> import torch_inplace.onnx
    >>> class Count(torch.nn.Module):
    ...     def forward(self, indices):
    ...         return torch_inplace.scatter_nd(indices, 1, [3])
    >>> example = torch.tensor([[0], [1]])
    >>> program = torch_inplace.onnx.export(Count().eval(), (example,), verbose=False)
    >>> program(torch.tensor([[2], [2]]))[0]
    tensor([0, 0, 2])
    """
    _check_options(options)
    table = _TRANSLATIONS | (options.pop("custom_translation_table", None) or {})
    try:
        program = torch.onnx.export(model, args, custom_translation_table=table, **options)
    except torch.onnx.OnnxExporterError as error:
        _raise_refusal_behind(error)
        raise
    assert program is not None and program.exported_program is not None
    _check_lost_writes(program.exported_program)
    # Saving comes last, so that a refused model leaves no file.
    if f is not None:
        program.save(
            f,
            include_initializers=options.get("export_params", True),
            keep_initializers_as_inputs=options.get("keep_initializers_as_inputs", False),
            external_data=options.get("external_data", True) and isinstance(f, (str, os.PathLike)),
        )
    return program


def _check_options(options: dict[str, Any]) -> None:
    if not options.get("dynamo", True):
        raise ValueError("torch_inplace has no translations for dynamo=False; leave that out")
    if (options.get("opset_version") or values.OPSET) < values.OPSET:
        raise ValueError(
            f"opset_version must be at least {values.OPSET}, where scatters gained min and max"
        )


def _raise_refusal_behind(error: BaseException | None) -> None:
    """The exporter would bury our reason under its advice on filing a bug."""
    while error is not None:
        if isinstance(error, values.Refusal):
            raise ValueError(*error.args) from None
        # The exporter turns complex arguments away before it looks at a custom translation.
        if re.match(r"No ONNX function found for \S*torch_inplace.*complex-valued", str(error)):
            raise ValueError(
                "ONNX has no arithmetic on complex tensors. Call torch_inplace on "
                "torch.view_as_real(x), which gives the same result for all but mul and div"
            ) from None
        # torch's own mend for a plain attribute, to make it a buffer, would only be refused next.
        if found := re.match(r"Constant (\S+) is mutated", str(error)):
            raise ValueError(_KEEPS_NO_STATE.format(found[1])) from None
        error = error.__cause__


def _check_lost_writes(program: torch.export.ExportedProgram) -> None:
    specs = program.graph_signature.output_specs
    returned = {spec.arg.name for spec in specs if spec.kind == OutputKind.USER_OUTPUT}
    for spec in specs:
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            raise ValueError(_KEEPS_NO_STATE.format(spec.target))
        if spec.kind == OutputKind.USER_INPUT_MUTATION and spec.arg.name not in returned:
            warnings.warn(
                f"the model writes to its input `{spec.target}`, but ONNX never changes an input. "
                "Return it from forward if the caller needs the new value",
                stacklevel=3,
            )
