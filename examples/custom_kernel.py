"""A host program that calls two Python functions as kernels. The two slow look-ups wait side by side."""

import asyncio
import tempfile
from pathlib import Path

import befit

PROGRAM = """
func.func @total(%apples: i64, %pears: i64) -> f64 {
  %a = "shop.cost"(%apples) {item = "apple"} : (i64) -> f64
  %b = "shop.cost"(%pears) {item = "pear"} : (i64) -> f64
  %sum = tfrt.add.f64 %a, %b
  %total = "shop.add_tax"(%sum) {rate = 0.2} : (f64) -> f64
  tfrt.return %total : f64
}
"""

kernels = befit.KernelRegistry()


@kernels.kernel("shop.cost")
async def cost(count: int, *, item: str) -> float:
    await asyncio.sleep(0.01)  # as a request to a price service would
    return count * {"apple": 0.5, "pear": 1.5}[item]


@kernels.kernel("shop.add_tax")
def add_tax(amount: float, *, rate: float) -> float:
    return round(amount * (1 + rate), 2)


with tempfile.TemporaryDirectory() as folder:
    source, compiled = Path(folder, "shop.mlir"), Path(folder, "shop.bef")
    source.write_text(PROGRAM)
    befit.write(befit.read(source), compiled)
    program = befit.load(compiled, kernels=kernels)
    print("total for 3 apples and 2 pears:", program["total"](3, 2))
