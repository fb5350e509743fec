"""JAX's checks."""

from __future__ import annotations

import importlib.util
import pkgutil
from typing import Any, Callable

import jax
import jaxlib
import numpy
from harness import Job, Result
from jax import numpy as jnp

DTYPES = {"f32": jnp.float32, "f16": jnp.float16, "bf16": jnp.bfloat16}


def describe() -> dict[str, str]:
    # CUDA support was once a build of jaxlib, and is now a plugin, which may be a namespace package.
    plugin = any(importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in range(11, 20))
    folders = [*jaxlib.__path__, *(folder + "/cuda" for folder in jaxlib.__path__)]
    built_in = any(module.name in ("_solver", "_cusolver") for module in pkgutil.iter_modules(folders))
    return {"build": "gpu" if plugin or built_in else "cpu"}


def arrays(job: Job) -> list[Any]:
    return [jnp.asarray(numpy.array(it.values).reshape(it.shape).astype(DTYPES[job.dtype])) for it in job.inputs]


def result(*outputs: Any) -> Result:
    platforms = {(next(iter(it.devices())) if hasattr(it, "devices") else it.device()).platform for it in outputs}
    device = "gpu" if platforms <= {"gpu", "cuda"} else ", ".join(sorted(platforms))
    return Result(device, [numpy.asarray(it).astype(numpy.float32).ravel().tolist() for it in outputs])


def with_gradients(function: Callable[[Any, Any], Any], job: Job) -> Result:
    def both_ways(a: Any, b: Any, dy: Any) -> tuple[Any, ...]:
        y, pull_back = jax.vjp(function, a, b)
        return (y, *pull_back(dy))

    return result(*jax.jit(both_ways)(*arrays(job)))


def reach(_: Job) -> Result:
    return result(jnp.ones(2) + 1)


def matmul_with_gradients(job: Job) -> Result:
    return with_gradients(jnp.matmul, job)


def conv_with_gradients(job: Job) -> Result:
    return with_gradients(lambda x, w: jax.lax.conv_general_dilated(x, w, (2, 2), [(1, 1), (1, 1)]), job)


def jit(job: Job) -> Result:
    return result(jax.jit(lambda a, b: jnp.tanh(a) * b + jnp.exp(-a * a))(*arrays(job)))
