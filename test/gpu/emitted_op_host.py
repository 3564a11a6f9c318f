# What the emitted op decides on the host, which needs no GPU. Run by emit.test.ts, with a folder named mixed_ops in the
# working directory. It holds 512x256, both plain and gated.
import ctypes
import json
import struct
import sys
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

sys.path.insert(0, ".")
import mixed_ops
from mixed_ops import driver, kernels, launcher, ops

torch.cuda.get_device_capability = lambda device: (9, 0) if device < 2 else (8, 0)
torch.cuda.get_device_name = lambda device: f"card {device}"


def kernel_at(rows, n=512, k=256, device=0):
    return kernels.kernel_for(kernels.FusedGemm(rows, n, k, "bf16", "NT"), device)


assert all(rows in kernel_at(rows).rows for rows in range(1, 257))
assert kernel_at(8, device=2) is None and kernel_at(100_000) is None

# A kernel that was measured to be slower is off, on that card alone.
kernels.MEASURED.write_text(json.dumps({"card 1": {kernel_at(1).key: 0.97, kernel_at(256).key: 1.2}}))
assert kernel_at(1, device=1) is None and kernel_at(256, device=1) and kernel_at(1)

# What the driver is given, read as cuda.h and cu/product.cuh lay it out.
cuda = mock.Mock(**{f"{name}.return_value": 0 for name in ("cuCtxPushCurrent_v2", "cuLaunchKernelEx")})
with mock.patch.object(driver, "library", lambda: cuda), mock.patch.object(driver, "call") as call:
    each = launcher.Launcher(b"", json.loads(kernel_at(200).plan), 0)
    for rows, output in (199, 0x3000), (200, 0x3000), (200, 0x4000), (200, 0x3000):
        each.run(rows, 77, 0x1000, 0x2000, 0, output, 0, 0, 0)
        config, _, arguments, _ = cuda.cuLaunchKernelEx.call_args.args
        product = ctypes.string_at(ctypes.cast(arguments, ctypes.POINTER(ctypes.c_void_p))[0], 80)
        assert struct.unpack("5Q2q4if4x", product) == (0x1000, 0x2000, output, 0, 0, 512, 512, rows, 512, 256, 1, 1)
        assert len(config) == 56 and struct.unpack_from("Q", config, 32) == (77,)
maps = [(x.args[4].value, *struct.unpack("3Q", x.args[5])) for x in call.call_args_list if "TensorMap" in x.args[0]]
assert [each for each in maps if each[0] <= 0x2000] == [
    (0x1000, 256, 199, 1),
    (0x2000, 256, 512, 1),
    (0x1000, 256, 200, 1),
]
assert cuda.cuCtxPushCurrent_v2.call_count == cuda.cuCtxPopCurrent_v2.call_count == 4

for precision, name in [("tf32", "tf32"), ("ieee", "fp32")]:
    torch.backends.cuda.matmul.fp32_precision = precision
    assert kernels.type_name(torch.float32) == name

x, weight, bias = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 3, 4), (5, 4), (5,)])
assert torch.autograd.gradcheck(
    lambda *t: ops.differentiable_linear(*t).mul_(2), (x, weight, bias), check_batched_grad=True
)
assert torch.autograd.gradgradcheck(ops.differentiable_linear, (x, weight, bias))
tangent = torch.randn(3, 4, dtype=torch.float64)
torch.testing.assert_close(
    torch.func.jvp(lambda a: mixed_ops.mm(a, weight.t()), (x[0],), (tangent,))[1], tangent @ weight.t()
)
torch.testing.assert_close(torch.func.grad(lambda a: mixed_ops.mm(a, weight.t()).sum())(x[0])[0], weight.sum(0))


class Mlp(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(256, 512, False), nn.Linear(256, 512, False)
        self.down_proj, self.act_fn = nn.Linear(512, 8, False), activation

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class ClampedMlp(Mlp):
    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x).clamp(-0.1, 0.1))


x = torch.randn(3, 256)
for mlp, is_fused in [(Mlp(nn.SiLU()), True), (Mlp(nn.GELU()), False), (ClampedMlp(nn.SiLU()), False)]:
    wanted = mlp(x)
    assert mixed_ops.patch(mlp) == 2 and ("forward" in vars(mlp)) == is_fused
    torch.testing.assert_close(mlp(x), wanted)
    # A hook that comes later still runs.
    mlp.up_proj.register_forward_hook(lambda module, inputs, output: 0 * output)
    assert not mlp(x).any()
torch.testing.assert_close(mixed_ops.gated(x, x, x, "gelu"), F.gelu(x @ x.t(), approximate="tanh") * (x @ x.t()))
