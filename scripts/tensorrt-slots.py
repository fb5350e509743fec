#!/usr/bin/env python3
"""Prints the vtable slot and signature of each TensorRT method that gpuvet calls, by release.

Usage: tensorrt-slots.py CLONE, where CLONE is a git clone of NVIDIA/TensorRT with its tags.
Hold the output against src/probe/bindings/tensorrt/abi.rs.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections import defaultdict

METHODS = {
    "VBuilder": "createBuilderConfig createNetworkV2 buildSerializedNetwork",
    "VNetworkDefinition": "addInput markOutput addConvolutionNd addActivation addMatrixMultiply addConstant",
    "VLayer": "getOutput setPrecision setOutputType",
    "VTensor": "setName setType",
    "VBuilderConfig": "setFlag",
    "VHostMemory": "data size",
    "VRuntime": "deserializeCudaEngine",
    "VCudaEngine": "createExecutionContext",
    "VExecutionContext": "setTensorAddress enqueueV3",
}
DESTRUCTOR_SLOTS = 2


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", "-C", sys.argv[1], *arguments], text=True)


def main() -> None:
    releases: dict[tuple[str, int, str], list[str]] = defaultdict(list)
    for tag in git("tag", "--sort=version:refname", "--list", "8.5*", "v[89].*", "v1[0-9].*").split():
        header = re.sub(r"//[^\n]*|/\*.*?\*/", "", git("show", f"{tag}:include/NvInferImpl.h"), flags=re.DOTALL)
        for owner, body in re.findall(r"class (\w+) : public VRoot\s*\{(.*?)\n\};", header, re.DOTALL):
            for slot, declared in enumerate(re.findall(r"virtual\s+(.*?);", body, re.DOTALL), DESTRUCTOR_SLOTS):
                signature = re.sub(r"\(\s+", "(", " ".join(declared.split())).replace("nvinfer1::", "")
                name = re.findall(r"(\w+)\s*\(", signature)[0]
                if name in METHODS.get(owner, "").split():
                    releases[f"{owner}::{name}", slot, signature].append(tag)
    for (method, slot, signature), tags in sorted(releases.items()):
        print(f"{method} {slot}: {tags[0]} to {tags[-1]} ({len(tags)} tags): {signature}")


if __name__ == "__main__":
    main()
