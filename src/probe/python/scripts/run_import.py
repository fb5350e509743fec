"""Imports one module, as `python -c "import module"` would."""

from __future__ import annotations

import importlib
import os
import sys

from harness import TABLES, Job, Result


def describe() -> dict[str, str]:
    return {}


def import_module(job: Job) -> Result:
    sys.path.insert(0, "")
    facts = {}
    try:
        module = importlib.import_module(job.variant)
    except (ImportError, OSError) as error:
        # An extension links its framework's libraries, and expects the framework to have loaded them.
        needed = [name for name, stems in TABLES["frameworks"] if any(stem in str(error) for stem in stems)]
        if not needed or needed[0] in sys.modules:
            raise
        importlib.import_module(needed[0])
        facts["after"] = needed[0]
        module = importlib.import_module(job.variant)
    # Any folder imports, as a namespace package: a source tree that was never installed, for one.
    folders = [] if vars(module).get("__file__") else [os.path.abspath(it) for it in vars(module).get("__path__", [])]
    if folders == [os.path.abspath(job.variant.replace(".", "/"))]:
        raise ImportError(f"{job.variant} is not installed: {folders[0]} is only a folder, with no __init__.py")
    facts["file"] = str(vars(module).get("__file__") or job.variant)
    facts["version"] = str(vars(module).get("__version__", ""))
    return Result(facts=facts)
