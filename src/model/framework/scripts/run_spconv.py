"""spconv's checks, for spconv 2."""

from __future__ import annotations

import torch
from harness import Job, Result
from spconv import cppconstants
from spconv import pytorch as sparse

DEVICE = "cpu" if cppconstants.CPU_ONLY_BUILD or not torch.version.cuda else "cuda"


def describe() -> dict[str, str]:
    return {"build": "gpu" if DEVICE == "cuda" else "cpu"}


def reach(_: Job) -> Result:
    return Result("gpu" if (torch.ones(2, device=DEVICE) + 1).is_cuda else "cpu")


def sparse_conv(job: Job) -> Result:
    """Under autocast the input is f16, as an earlier layer would leave it, and the weights stay f32."""
    autocast, training = job.variant.startswith("autocast"), job.variant.endswith("train")
    dtype = torch.float16 if job.dtype == "f16" else torch.float32
    x, w = (torch.tensor(it.values.tolist()).reshape(it.shape).permute(0, 2, 3, 4, 1) for it in job.inputs)

    layer = sparse.SubMConv3d(w.shape[4], w.shape[0], 3, padding=1, bias=False).train(training)
    # Before 2.2 the kernel's axes could come first.
    layer.weight.data = (w if layer.weight.shape == w.shape else w.permute(1, 2, 3, 4, 0)).contiguous()
    layer.to(DEVICE, torch.float32 if autocast else dtype)
    voxels = x.abs().sum(4).nonzero()
    features = x[tuple(voxels.T)].to(DEVICE, dtype)
    cloud = sparse.SparseConvTensor(features, voxels.int().contiguous().to(DEVICE), list(x.shape[1:4]), x.shape[0])
    with torch.set_grad_enabled(training), torch.autocast(DEVICE, dtype=torch.float16, enabled=autocast):
        y = layer(cloud).dense()
    return Result("gpu" if y.is_cuda else "cpu", [y.detach().cpu().float().flatten().tolist()])
