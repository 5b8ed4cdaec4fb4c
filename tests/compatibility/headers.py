"""What the shipped C headers declare, without the names of parameters."""

import re
from pathlib import Path

from pycparser import CParser, c_ast, c_generator

import gpuevent as ge

_STANDARD = "size_t", "uintptr_t", "int32_t", "uint32_t", "int64_t", "uint64_t"


class _Unname(c_ast.NodeVisitor):
    def visit_TypeDecl(self, node):
        node.declname = None


def _type(node):
    _Unname().visit(node)
    return c_generator.CGenerator().visit(node)


def _enum(node):
    value = -1
    for each in node.values.enumerators:
        value = int(_type(each.value), 0) if each.value else value + 1
        yield each.name, f"enum {node.name} {value}"


def _struct(node):
    # Only a table that carries its size can grow: any other is allocated by code already built.
    grows = any(member.name == "size" for member in node.decls)
    yield node.name, "struct that may grow" if grows else f"struct of {len(node.decls)} members"
    for position, member in enumerate(node.decls):
        yield f"{node.name}.{member.name}", f"member {position}: {_type(member.type)}"


def declared(text):
    text = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", text, flags=re.S)
    found = {
        name: f"macro {value}" for name, value in re.findall(r"^#define (GEV_\w+) (.*)", text, re.M)
    }
    text = re.sub(r"^#.*|GEV_EXPORT|__attribute__\(\(.*\)\)", "", text, flags=re.M)
    prelude = "".join(f"typedef int {name};" for name in _STANDARD)
    for node in CParser().parse(prelude + text).ext[len(_STANDARD) :]:
        inner = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
        if isinstance(inner, c_ast.Enum):
            found.update(_enum(inner))
        elif isinstance(inner, c_ast.Struct):
            found.update(_struct(inner) if inner.decls else {inner.name: "opaque struct"})
        else:
            kind = "function" if isinstance(inner, c_ast.FuncDecl) else "declaration"
            found[node.name] = f"{kind} {_type(node.type)}"
    return found


def shipped():
    """The text of each header, by name. One comes after those that it includes."""
    return {path.name: path.read_text() for path in sorted(Path(ge.get_include()).glob("*.h"))}


def surface(headers):
    found, text, earlier = {}, "", {}
    for header, more in headers.items():
        text += more
        now = declared(text)
        found.update({f"{header} {name}": now[name] for name in now.keys() - earlier.keys()})
        earlier = now
    return found
