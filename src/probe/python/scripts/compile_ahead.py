"""Has a second process compile what torchvision will import, while this one imports PyTorch.

In an image with no `.pyc` files, compiling is most of that import. The import itself is Python's own: it finds and
reads each file, and gets code from here only for the very bytes that it read.
"""

from __future__ import annotations

import contextlib
import importlib.util
import marshal
import os
import re
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import IO, Any, Iterator

IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*|.*)", re.MULTILINE)


@lru_cache(maxsize=None)
def find(name: str) -> ModuleSpec | None:
    """Finds a module without importing its packages."""
    package = name.rpartition(".")[0]
    try:
        if not package:
            return importlib.util.find_spec(name)
        folders = getattr(find(package), "submodule_search_locations", None)
        return PathFinder.find_spec(name, folders) if folders else None
    except (ImportError, KeyError, ValueError):
        return None


def uncompiled(spec: ModuleSpec | None) -> str | None:
    """The module's source file, if that has no `.pyc`."""
    if spec and isinstance(spec.loader, SourceFileLoader) and not os.path.exists(spec.cached or ""):
        return spec.origin
    return None


def imported_by(source: str, package: str) -> Iterator[str]:
    """A guess at the modules that the source imports as it loads. Most of the names are of no module."""
    for origin, names in IMPORT.findall(source):
        if origin.startswith("."):
            level = len(origin) - len(origin.lstrip("."))
            origin = f"{package.rsplit('.', level - 1)[0]}.{origin[level:]}".rstrip(".")
        yield origin
        for name in re.findall(r"[\w.]+", names):
            yield f"{origin}.{name}" if origin else name


def sources(root: str, seen: set[str]) -> Iterator[tuple[str, bytes]]:
    """The path and content of each uncompiled file that importing `root` leads to."""
    waiting = [root]
    while waiting:
        name = waiting.pop()
        spec = find(name) if name and name not in seen else None
        seen.add(name)
        path = uncompiled(spec)
        if spec and path:
            with open(path, "rb") as file:
                source = file.read()
            yield path, source
            waiting += [name.rpartition(".")[0], *imported_by(source.decode("latin-1"), spec.parent or "")]


def compile_all(module: str, after: str) -> dict[str, tuple[bytes, CodeType]]:
    seen: set[str] = set()
    list(sources(after, seen))
    return {path: (source, compile(source, path, "exec", dont_inherit=True)) for path, source in sources(module, seen)}


def receive(pipe: IO[bytes]) -> dict[str, tuple[bytes, CodeType]]:
    """Gives nothing if the other process failed. The import then meets the cause itself, if it matters."""
    try:
        return dict(marshal.loads(pipe.read()))
    except (EOFError, ValueError):
        return {}


def compile_ahead(module: str, after: str) -> None:
    first = uncompiled(find(module))
    if not first:
        return
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.close(reader)
            with open(writer, "wb") as out:
                out.write(marshal.dumps(compile_all(module, after)))
        finally:
            os._exit(0)
    os.close(writer)
    pipe, compile_now = os.fdopen(reader, "rb"), SourceFileLoader.source_to_code
    compiled: dict[str, tuple[bytes, CodeType]] = {}

    def source_to_code(self: Any, data: Any, path: Any, *more: Any, **options: Any) -> CodeType:
        if path == first:
            compiled.update(receive(pipe))
        known, code = compiled.pop(path, (None, None))
        return code if code and known == data and not options else compile_now(self, data, path, *more, **options)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment,method-assign]


if __name__ == "__main__":
    # It only saves time, so nothing that stops it is the image's fault.
    with contextlib.suppress(Exception):
        compile_ahead("torchvision", after="torch")
