"""Find the layer that ruins a model in bf16: record it in f32 and in bf16, and compare the two runs."""

import torch
from torch import nn

import ir
import router


class Standardize(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mean = x.mean(-1, keepdim=True)
        variance = (x * x).mean(-1, keepdim=True) - mean * mean  # Fine in f32, but it cancels in bf16.
        return (x - mean) / (variance.abs() + 1e-5).sqrt()


def main() -> None:
    torch.manual_seed(0)
    first = nn.Linear(32, 64)
    nn.init.constant_(first.bias, 10)
    model = nn.Sequential(first, Standardize(), nn.GELU(), nn.Linear(64, 10))
    x = torch.randn(16, 32)

    for path, dtype in (("f32.ops", torch.float32), ("bf16.ops", torch.bfloat16)):
        model.to(dtype)
        with router.record_torch(path):
            model(x.to(dtype))

    print(router.compare_streams(ir.load("f32.ops"), ir.load("bf16.ops")))


if __name__ == "__main__":
    main()
