"""Has other processes compile what torchvision will import, while this one imports PyTorch.

Where an image lacks current `.pyc` files, compiling is most of that import. The import itself is Python's own: it finds and
reads each file, and gets code from here only for the very bytes that it read.
"""

from __future__ import annotations

import contextlib
import importlib.util
import marshal
import os
import re
import struct
import sys
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import IO, Any, Iterator

# Enough to be done before PyTorch is.
PROCESSES = 3
# An import at a module's top level, or that opens a `try` or an `if` there.
IMPORT = re.compile(r"\n(?:(?:try|if (?!.*TYPE_CHECKING).*):\n +)?(?:from ([\w.]+) )?import (\([^)]*|[^#\n]*)")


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


def is_current(cached: str, source: str) -> bool:
    """Whether Python would use this `.pyc`. Builds that reset files' times leave ones that it would not."""
    try:
        with open(cached, "rb") as file:
            magic, by_hash, time, size = struct.unpack("<4sIII", file.read(16))
        stat = os.stat(source)
    except (OSError, struct.error):
        return False
    return magic == importlib.util.MAGIC_NUMBER and (by_hash or (time, size) == (int(stat.st_mtime), stat.st_size))


def imported_by(source: str, package: str) -> Iterator[str]:
    """A guess at the modules that the source imports as it loads. Most of the names are of no module."""
    for origin, names in IMPORT.findall("\n" + source):
        if origin.startswith("."):
            level = len(origin) - len(origin.lstrip("."))
            origin = f"{package.rsplit('.', level - 1)[0]}.{origin[level:]}".rstrip(".")
        yield origin
        for name in re.findall(r"[\w.]+", names):
            yield f"{origin}.{name}" if origin else name


def sources(root: str, seen: set[str]) -> Iterator[tuple[str, bytes]]:
    """The path and content of each uncompiled file that importing `root` leads to, through compiled ones too."""
    waiting = [root]
    while waiting:
        name = waiting.pop()
        spec = find(name) if name and name not in seen else None
        seen.add(name)
        if spec and isinstance(spec.loader, SourceFileLoader):
            path = spec.loader.path
            source = spec.loader.get_data(path)
            if not is_current(spec.cached or "", path):
                yield path, source
            waiting += [name.rpartition(".")[0], *imported_by(source.decode("latin-1"), spec.parent or "")]


def compiled_from(files: list[tuple[str, bytes]]) -> Iterator[tuple[str, tuple[bytes, CodeType]]]:
    for path, source in files:
        # The import meets the error itself, if it needs that file.
        with contextlib.suppress(SyntaxError, ValueError):
            yield path, (source, compile(source, path, "exec", dont_inherit=True))


def send(module: str, after: str, pipes: list[tuple[int, int]]) -> None:
    """Lists the files, and then becomes one process a pipe, each of which compiles its share."""
    seen: set[str] = set()
    list(sources(after, seen))
    files = list(sources(module, seen))
    share = next((index for index in range(1, len(pipes)) if os.fork() == 0), 0)
    with open(os.dup(pipes[share][1]), "wb") as out:
        for end in sum(pipes, ()):
            os.close(end)
        out.write(marshal.dumps(list(compiled_from(files[share :: len(pipes)]))))


def receive(pipe: IO[bytes]) -> dict[str, tuple[bytes, CodeType]]:
    """Gives nothing if the sender failed."""
    try:
        with pipe:
            return dict(marshal.loads(pipe.read()))
    except (EOFError, ValueError):
        return {}


def compile_ahead(module: str, after: str) -> None:
    if not find(module):
        return
    pipes = [os.pipe() for _ in range(PROCESSES)]
    if os.fork() == 0:
        try:
            send(module, after, pipes)
        finally:
            os._exit(0)
    for _, writer in pipes:
        os.close(writer)
    unread, compile_now = iter([os.fdopen(reader, "rb") for reader, _ in pipes]), SourceFileLoader.source_to_code
    compiled: dict[str, tuple[bytes, CodeType]] = {}

    def source_to_code(self: Any, data: Any, path: Any, *more: Any, **options: Any) -> CodeType:
        for reader in unread if module in sys.modules else ():
            compiled.update(receive(reader))
        known, code = compiled.pop(path, (None, None))
        return code if code and known == data and not options else compile_now(self, data, path, *more, **options)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign]


if __name__ == "__main__":
    # It only saves time, so nothing that stops it is the image's fault.
    with contextlib.suppress(Exception):
        compile_ahead("torchvision", after="torch")
