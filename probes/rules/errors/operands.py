"""The words by which findings call operands and layers."""

from probes.evidence.inspection import Inspection, Layer, Operand
from probes.evidence.report import SourceLocation


def shape_text(shape: list[int]) -> str:
    """Returns "(4, 9, 32)", as Python's libraries write it."""
    return str(tuple(shape))


def operand_name(operand: Operand) -> str:
    return f"`{operand.holder or operand.name}`"


def involved(seen: Inspection) -> list[Operand]:
    """Returns the operands that went into the operation that failed."""
    return [operand for operand in seen.operands if not operand.is_bystander]


def layer_name(layer: Layer) -> str:
    """Returns "layer `8.0` (Linear) of `model`", or "`model` (Linear)"."""
    if layer.path:
        of_model = f" of `{layer.model}`" if layer.model else ""
        return f"layer `{layer.path}` ({layer.type}){of_model}"
    return f"`{layer.model}` ({layer.type})" if layer.model else f"the {layer.type}"


def assignments(*subjects: Operand | Layer | None) -> list[SourceLocation]:
    """Returns the lines that made some operands or layers, where those are known."""
    return [subject.assigned for subject in subjects if subject and subject.assigned]
