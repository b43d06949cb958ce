"""What a source file does and what it imports, read from its syntax tree."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from bench.hashing import key_of


@dataclass(frozen=True, eq=False)
class Source:
    content: bytes
    package: str = ""
    """What its relative imports start from."""

    @cached_property
    def digest(self) -> str:
        """Equal for files that differ only in comments, docstrings and layout."""
        return key_of(_meaning(self._tree))

    @cached_property
    def imports(self) -> set[str]:
        """Every module that any import statement could mean. Some are only names within a module."""
        return {name for node in ast.walk(self._tree) for name in self._imported(node)}

    @cached_property
    def _tree(self) -> ast.AST:
        try:
            return ast.parse(self.content)
        except (SyntaxError, ValueError):  # a compiled module, or a fault that its import will report
            return ast.Constant(self.content)

    def _imported(self, node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = self.package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(part for part in (start, node.module) if part)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _meaning(node: object) -> object:
    """Empty fields are left out, as each version of Python adds some."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # versions differ in the empty pieces that they put into an f-string
        return [
            "f",
            *(_meaning(part) for part in node.values if not (isinstance(part, ast.Constant) and not part.value)),
        ]
    if isinstance(node, ast.AST):
        parts = {name: _meaning(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: part for name, part in parts.items() if part is not None and part != []}]
    return [_meaning(item) for item in node if not _does_nothing(item)] if isinstance(node, list) else node


def _does_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
