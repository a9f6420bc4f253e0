"""Read the job's source files, so that a moved evidence folder still shows its lines."""

import ast
import linecache
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from probes.collect.cpython import cells
from probes.evidence.process import Frame
from probes.evidence.report import SourceLocation
from probes.support.libraries import is_library_file

log = logging.getLogger(__name__)

_MAX_LINE_LENGTH = 200
_MAX_FILE_BYTES = 2_000_000
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOSS = re.compile(r"(?<![a-z])(?<!best_)(?<!val_)(loss|cost|objective|nll|mse|cross_entropy)$")
_ALLOCATORS = re.compile(r"(^|[._])(malloc|calloc|realloc|aligned_alloc|posix_memalign)$")

withheld: set[str] = set()
"""Files whose text is not what the job ran. Nothing is read from them."""


def _lines(file: str) -> list[str]:
    if cell := cells.find(file):
        return cell.lines
    if file in withheld:
        return []
    # Reading anything but a plain file, such as /dev/stdin, could take the job's input.
    if not os.path.isfile(file) or file.startswith(("/dev/std", "/dev/fd", "/proc")):
        return []
    with suppress(OSError, ValueError):
        if os.stat(file).st_size < _MAX_FILE_BYTES:
            linecache.checkcache(file)  # an earlier job may have run another version of it
            return linecache.getlines(file)
    return []


def own_source(file: str, directory: str) -> str:
    """Returns the text of one of the job's own files, and nothing for a library's."""
    path = frame_at(file, 0, "", directory).file
    return "" if is_library_file(path) else "".join(_lines(path))


def line_of(file: str, line: int) -> str:
    lines = _lines(file)
    return lines[line - 1].strip()[:_MAX_LINE_LENGTH] if 0 < line <= len(lines) else ""


def location(frame: Frame, line: int) -> SourceLocation:
    """Returns another line of a frame's function."""
    return SourceLocation(frame.file, line, frame.function, line_of(frame.file, line))


def frame_at(file: str, line: int, function: str, directory: str) -> Frame:
    """Returns a Frame with its source. Before 3.9 a script's path is relative to `directory`."""
    if cell := cells.find(file):
        function = "<module>" if function.startswith("<cell line") else function
        return Frame(cell.name, line, function, line_of(file, line))
    if not file.startswith(("<", "/")) and os.path.isfile(os.path.join(directory, file)):
        file = os.path.normpath(os.path.join(directory, file))
    return Frame(file, line, function, line_of(file, line) if file.startswith("/") else "")


def with_source(frames: list[Frame], directory: str) -> list[Frame]:
    return [frame_at(frame.file, frame.line, frame.function, directory) for frame in frames]


def syntax(file: str) -> ast.Module:
    return _parse(file, "".join(_lines(file)))


@lru_cache(64)
def _parse(file: str, text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError) as error:  # as if for a later Python than ours
        log.debug("can't parse %s: %s", file, type(error).__name__)
        return ast.Module([], [])


def covers(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def statements_of(frame: Frame) -> list[ast.stmt]:
    """Returns every statement of the frame's function, or of its module's top level, in order."""
    statements = list(_own_statements(syntax(frame.file)))
    while frame.function != "<module>":
        scopes = [node for node in statements if isinstance(node, SCOPES)]
        inner = next((scope for scope in scopes if covers(scope, frame.line)), None)
        if inner is None:
            break
        statements = list(_own_statements(inner))
    return statements


def statements_around(frame: Frame) -> list[ast.stmt]:
    """Returns those of `statements_of` that take in the frame's line, outermost first."""
    return [statement for statement in statements_of(frame) if covers(statement, frame.line)]


def nodes_of_loop(frame: Frame) -> Iterator[ast.AST]:
    """Yields all that is in the innermost loop around a frame's line, if there is one."""
    for node in reversed(statements_around(frame)):
        if isinstance(node, ast.While | ast.For):
            yield from ast.walk(node)
            return


def _own_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, (*SCOPES, ast.expr)):
            yield from _own_statements(child)


def is_collecting(stack: list[Frame]) -> bool:
    """Whether a stack is building a container that has no name yet, and so is hidden from a census.
    In `train([...])`, the frame further in says whether the list or `train` is under way."""
    for inner, frame in zip([None, *stack], stack, strict=False):
        for node, is_whole_value in _collectors(syntax(frame.file)):
            if covers(node, frame.line) and (
                is_whole_value or not inner or inner.function.strip("<>") in _names_in(node)
            ):
                return True
    return False


def _names_in(node: ast.expr) -> set[str]:
    """Returns the names in an expression, and those that the frames of comprehensions have."""
    names = {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)}
    return names | {"listcomp", "dictcomp", "setcomp", "genexpr"}


@lru_cache(64)
def _collectors(module: ast.Module) -> list[tuple[ast.expr, bool]]:
    """Returns what builds a container, each with whether it is all that its statement computes."""
    nodes = list(ast.walk(module))
    values = {getattr(node, "value", None) for node in nodes if isinstance(node, ast.stmt)}
    found: list[tuple[ast.expr, bool]] = []
    for node in nodes:
        match node:
            case (
                ast.ListComp()
                | ast.DictComp()
                | ast.SetComp()
                | ast.GeneratorExp()
                | ast.Call(func=ast.Name(id="list" | "tuple" | "set" | "dict" | "sorted"), args=[_])
            ):
                found.append((node, node in values))
    return found


def allocator_calls(file: str) -> list[Frame]:
    """Returns the lines that call malloc or its like directly, as through ctypes."""
    calls = [node for node in ast.walk(syntax(file)) if isinstance(node, ast.Call)]
    lines = [call.lineno for call in calls if _ALLOCATORS.search(ast.unparse(call.func))]
    return _frames_at(file, lines)


def binding_of(name: str, frame: Frame) -> SourceLocation | None:
    """Returns the last line before the frame's own that assigns to `name` there."""
    for statement in reversed(statements_of(frame)):
        if statement.lineno >= frame.line or not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name:
                return location(frame, statement.lineno)
    return None


def definitions(scope: Frame, names: list[str], directory: str) -> list[Frame]:
    """Returns where a file binds the last of `names` that it binds at all, from the scope's line
    on. For `trainer.history`, that is the line which makes `history`."""
    if scope.file:
        return _definitions_in(frame_at(scope.file, 0, "", directory).file, scope, names)
    # A notebook's globals have no file of their own.
    found = (_definitions_in(cell, scope, names) for cell in cells.latest_first())
    return next(filter(None, found), [])


def _definitions_in(file: str, scope: Frame, names: list[str]) -> list[Frame]:
    first_lines: dict[str, int] = {}
    for node in ast.walk(syntax(file)):
        match node:
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.Attribute(attr=name, ctx=ast.Store())
                | ast.arg(arg=name)
                | ast.FunctionDef(name=name)
            ) if name in names and node.lineno >= scope.line:
                line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                first_lines[name] = min(first_lines.get(name, line), line)
    line = next((first_lines[name] for name in reversed(names) if name in first_lines), scope.line)
    return [Frame(file, line, _function_at(file, line), line_of(file, line))] if line else []


def loss_statements(file: str) -> list[Frame]:
    """Returns the statements that compute a loss, by the name of their target or of a call."""
    lines = []
    for node in ast.walk(syntax(file)):
        if not isinstance(node, ast.Assign | ast.AugAssign | ast.Return) or not node.value:
            continue
        calls = [call.func for call in ast.walk(node.value) if isinstance(call, ast.Call)]
        named = [*calls, *getattr(node, "targets", ())]
        is_computed = calls or isinstance(node.value, ast.BinOp)
        if is_computed and any(_LOSS.search(ast.unparse(name)) for name in named):
            lines.append(node.lineno)
    return _frames_at(file, lines)


def assignments_to(file: str, names: set[str]) -> list[tuple[str, Frame]]:
    """Returns each statement at a file's top level that writes to one of the names, or into it."""
    found = []
    for node in _own_statements(syntax(file)):
        targets = [node.target] if isinstance(node, ast.AugAssign) else getattr(node, "targets", [])
        parts = [part for target in targets for part in getattr(target, "elts", [target])]
        for name in names & {re.split(r"\W", ast.unparse(part))[0] for part in parts}:
            found.append((name, frame_at(file, node.lineno, "<module>", "")))
    return found


def _frames_at(file: str, lines: list[int]) -> list[Frame]:
    return [frame_at(file, line, _function_at(file, line), "") for line in sorted(lines)]


def _function_at(file: str, line: int) -> str:
    name = "<module>"
    for node in ast.walk(syntax(file)):  # breadth first, so the innermost comes last
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and covers(node, line):
            name = node.name
    return name
