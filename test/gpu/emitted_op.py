# The emitted op against PyTorch's own, in the settings that it promises to work in. Run by kernels.test.ts on a GPU,
# with a folder named fast_ops, emitted for 136x1031x200 with a bias, in the working directory.
import sys

import torch
import torch.nn.functional as F

sys.path.insert(0, ".")
import fast_ops

launches = []
real_launch = fast_ops.kernels.launch
fast_ops.kernels.launch = lambda kernel, *rest: launches.append(kernel.key[4]) or real_launch(kernel, *rest)


def inputs(rows=34, dtype=torch.bfloat16):
    shapes = [(4, rows, 200), (1031, 200), (1031,)]
    return [torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for shape in shapes]


def agree(linear, tensors, expected_launches):
    launches.clear()
    output = linear(*tensors)
    grad = torch.randn_like(output)
    wide = [tensor.detach().double().requires_grad_() for tensor in tensors]
    exact = F.linear(*wide)
    ours = [output, *torch.autograd.grad(output, tensors, grad)]
    for got, wanted in zip(ours, [exact, *torch.autograd.grad(exact, wide, grad.double())]):
        assert got.shape == wanted.shape and (got - wanted).norm() < 6e-3 * wanted.norm()
    assert sorted(launches) == expected_launches, launches


ALL = ["NN", "NT", "TN"]
agree(fast_ops.linear, inputs(), ALL)
agree(fast_ops.linear, inputs(rows=35), [])
agree(fast_ops.linear, inputs(dtype=torch.float32), [])
with torch.autocast("cuda", torch.bfloat16):
    agree(fast_ops.linear, inputs(dtype=torch.float32), ALL)
with torch.cuda.stream(torch.cuda.Stream()):
    agree(fast_ops.linear, inputs(), ALL)
torch.cuda.synchronize()

with torch.no_grad():
    x, weight, bias = inputs()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = fast_ops.linear(x, weight, bias)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(output, F.linear(x, weight, bias), atol=0.2, rtol=0.02)

agree(torch.compile(fast_ops.linear, fullgraph=True), inputs(), ALL)
print("passed")
