# The emitted op against PyTorch's own, in the settings that it promises to work in. Run by kernels.test.ts on a GPU,
# with a folder named fast_ops in the working directory. It holds 136x1031x200 with a bias, 264x520x256 in bf16 and in
# tf32, and 520x256 gated.
import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

sys.path.insert(0, ".")
import fast_ops

kernels = fast_ops.kernels
kernels.build_all(kernels.KERNELS)
launches = []
real_launcher_of = kernels.launcher_of


def noting_launcher_of(kernel, device):
    launcher, kind = real_launcher_of(kernel, device), "gated" if kernel.product.gate else kernel.product.layout
    return SimpleNamespace(
        run=lambda *call: launches.append(kind) or launcher.run(*call), workspace_bytes=launcher.workspace_bytes
    )


kernels.launcher_of = noting_launcher_of


def inputs(rows=34, dtype=torch.bfloat16, n=1031, k=200, bias=True):
    shapes = [(4, rows, k), (n, k), *([(n,)] if bias else [])]
    return [torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for shape in shapes]


def aligned(rows=66, dtype=torch.bfloat16):
    return inputs(rows, dtype, 520, 256, bias=False)


def close(got, wanted, tolerance=6e-3):
    assert got.shape == wanted.shape and (got - wanted).norm() < tolerance * wanted.norm()


def launched(expected):
    assert expected is None or sorted(launches) == expected, launches
    launches.clear()


def agree(function, tensors, expected_launches, exact_function=F.linear, tolerance=6e-3):
    launches.clear()
    output = function(*tensors)
    grad = torch.randn_like(output)
    wide = [tensor.detach().double().requires_grad_() for tensor in tensors]
    exact = exact_function(*wide)
    close(output, exact, tolerance)
    if output.requires_grad:
        pairs = zip(torch.autograd.grad(output, tensors, grad), torch.autograd.grad(exact, wide, grad.double()))
        for got, wanted in pairs:
            close(got, wanted, tolerance)
    launched(expected_launches)


def swiglu(x, gate, up):
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def gated_inputs(rows=9):
    x, gate = aligned(rows)
    return [x, gate, aligned()[1]]


ALL = ["NN", "NT", "TN"]


@torch.no_grad()
def test_first_use_in_a_capture_or_a_new_thread():
    (x, weight), graph = aligned(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = fast_ops.linear(x, weight)
    graph.replay()
    close(output, F.linear(x, weight))
    x = aligned(50)[0].detach()
    close(ThreadPoolExecutor().submit(fast_ops.linear, x, weight.detach()).result(), F.linear(x, weight))
    launched(["NT", "NT"])


def test_gradients():
    agree(fast_ops.linear, inputs(), ALL)
    agree(fast_ops.linear, inputs(rows=33), ALL)
    agree(fast_ops.linear, inputs(dtype=torch.float32), [])
    for rows in (1, 3, 17, 65, 500):
        agree(fast_ops.linear, aligned(rows), ALL if rows < 100 else None)
    agree(lambda *tensors: fast_ops.linear(*tensors).mul_(2), inputs(), ALL, lambda *tensors: 2 * F.linear(*tensors))
    agree(lambda x, weight: fast_ops.mm(x[0], weight.t()), aligned(), ALL, lambda x, weight: x[0] @ weight.t())
    x, weight = aligned()
    (grad,) = torch.autograd.grad(fast_ops.linear(x, weight).square().sum(), x, create_graph=True)
    (wanted,) = torch.autograd.grad(F.linear(x, weight).square().sum(), x, create_graph=True)
    close(*(torch.autograd.grad(each.float().square().sum(), weight)[0].float() for each in (grad, wanted)), 2e-2)


@torch.no_grad()
def test_every_number_of_rows():
    x, weight = aligned(1000)
    for rows in [*range(1, 300), 1000, 3999]:
        agree(fast_ops.linear, [x.flatten(0, 1)[:rows], weight], ["NT"] if rows <= 264 else None)
    assert fast_ops.linear(x[:, :0], weight).shape == (4, 0, 520)


@torch.no_grad()
def test_tensors_that_need_a_copy():
    x, weight = aligned(8)
    agree(fast_ops.linear, [x[:, ::2], weight], ["NT"])
    agree(fast_ops.linear, [x.flatten()[1:257], weight], ["NT"])
    agree(fast_ops.linear, [x, weight.t().contiguous().t()], None)
    for wrong in (weight.half(), weight.cpu(), weight[:, 1:]):
        try:
            fast_ops.linear(x, wrong)
        except RuntimeError:
            continue
        raise AssertionError("PyTorch's error was expected")


def test_autocast_and_streams():
    with torch.autocast("cuda", torch.bfloat16):
        agree(fast_ops.linear, inputs(dtype=torch.float32), ALL)
    with torch.cuda.stream(torch.cuda.Stream()):
        agree(fast_ops.linear, inputs(), ALL)
    torch.cuda.synchronize()


@torch.no_grad()
def test_weights_written_just_before():
    x, weight = aligned(2)
    versions = [torch.randn_like(weight) for _ in range(50)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [fast_ops.linear(x, torch.mul(version, 2, out=weight.data)) for version in versions]
    x.normal_()
    graph.replay()
    for output, version in zip(outputs, versions):
        close(output, F.linear(x, 2 * version))


def test_gated():
    agree(fast_ops.gated, gated_inputs(), sorted(2 * ALL), swiglu, 1.2e-2)
    with torch.no_grad():
        for rows in (1, 9, 40, 700):
            agree(fast_ops.gated, gated_inputs(rows), ["gated"], swiglu)
        agree(torch.compile(fast_ops.gated, fullgraph=True), gated_inputs(), ["gated"], swiglu)


def test_compiled():
    compiled = torch.compile(fast_ops.linear, fullgraph=True)
    agree(compiled, inputs(), ALL)
    for rows in (34, 20, 7):
        agree(compiled, aligned(rows), ALL)


def test_patched_mlp():
    class Mlp(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate_proj, self.up_proj = nn.Linear(256, 520, False), nn.Linear(256, 520, False)
            self.down_proj, self.act_fn = nn.Linear(520, 256, False), nn.SiLU()

        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))

    mlp, x = Mlp().cuda().bfloat16(), aligned(3)[0]
    with torch.inference_mode():
        wanted = mlp(x)
    assert fast_ops.patch(mlp) == 2
    for run in (mlp, copy.deepcopy(mlp), torch.compile(mlp, fullgraph=True)):
        launches.clear()
        with torch.no_grad():
            close(run(x), wanted, 1e-2)
        launched(["gated"])


def test_what_it_leaves_to_pytorch():
    x, weight = (tensor.detach() for tensor in aligned())
    tangent = torch.randn_like(x)
    launches.clear()
    close(torch.func.jvp(lambda x: fast_ops.linear(x, weight), (x,), (tangent,))[1], F.linear(tangent, weight))
    close(*(torch.func.grad(lambda w: f(x, w).float().sum())(weight) for f in (fast_ops.linear, F.linear)))
    close(torch.vmap(fast_ops.linear, (0, None))(x, weight), F.linear(x, weight))
    with torch.autograd.forward_ad.dual_level():
        dual = fast_ops.linear(torch.autograd.forward_ad.make_dual(x, tangent), weight)
        close(torch.autograd.forward_ad.unpack_dual(dual).tangent, F.linear(tangent, weight))

    from torch.distributed.tensor import DTensor, init_device_mesh

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    mesh = init_device_mesh("cuda", (1,))
    close(
        fast_ops.linear(*(DTensor.from_local(tensor, mesh) for tensor in (x, weight))).to_local(), F.linear(x, weight)
    )
    dist.destroy_process_group()
    launched([])


def test_fp32_precision():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    agree(fast_ops.linear, aligned(dtype=torch.float32), ALL)
    agree(fast_ops.linear, aligned(65, dtype=torch.float32), ALL)
    agree(fast_ops.linear, aligned(5, dtype=torch.float32), ["NT"])
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    agree(fast_ops.linear, aligned(dtype=torch.float32), [])


failed = []
for name, test in list(globals().items()):
    if name.startswith("test_"):
        try:
            test()
        except Exception:
            sys.excepthook(*sys.exc_info())
            failed.append(name)
print(f"failed: {failed}" if failed else "passed")
sys.exit(bool(failed))
