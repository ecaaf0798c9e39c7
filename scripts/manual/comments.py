"""Read the comment that explains a dataclass field, which Python does not keep at run time."""

import ast
import inspect
import re
from functools import cache
from itertools import takewhile
from typing import Any

import griffe


def comment_of(lines: list[str], first: int, last: int) -> str:
    """Return the comment directly above the statement on these lines (from 1), and any comment beside it."""
    above = takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[: first - 1]))
    parts = [line.strip().removeprefix("#") for line in above][::-1]
    parts += [line.partition("  #")[2] for line in lines[first - 1 : last] if "# type:" not in line]
    return " ".join(" ".join(parts).split())


@cache
def explanations(schema: type) -> dict[str, str]:
    """Map each field to its comment. A field that is redefined without a comment keeps its parent's."""
    found = {}
    for owner in reversed(schema.__mro__[:-1]):
        source = inspect.getsource(owner)
        definition: Any = ast.parse(source).body[0]
        for node in definition.body:
            if isinstance(node, ast.AnnAssign):
                comment = comment_of(source.splitlines(), node.lineno, node.end_lineno or node.lineno)
                if comment:
                    found[ast.unparse(node.target)] = comment
    return found


class FieldComments(griffe.Extension):
    """Make mkdocstrings show a field's comment as its docstring, and tokens such as <PAGE> as text."""

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        if not attr.docstring and attr.lineno and attr.endlineno:
            lines = attr.lines_collection[attr.filepath]  # type: ignore[index]
            if comment := comment_of(lines, attr.lineno, attr.endlineno):
                attr.docstring = griffe.Docstring(comment, parent=attr)

    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            # Code, whether in backticks or indented, is escaped by Markdown itself.
            code_or_bracket = r"(?m)(`[^`]*`|^    .*)|<"
            obj.docstring.value = re.sub(code_or_bracket, lambda x: x[1] or "&lt;", obj.docstring.value)
