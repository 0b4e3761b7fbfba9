"""Trains an embedding table whose rows are shared out among the processes.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/sharded_embedding.py

Each process brings its own batch, reads those rows from wherever they are, and sends back their
steps. Only the batch's rows travel, and the table ends with the bits that one process would give.
It then pools bags of rows, as a recommendation model does, for which each row travels once.
"""

import argparse
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import torch_inplace as ti
import torch_inplace.distributed
from torch_inplace import functional

RATE = 0.002


def step(table: Tensor, rows: Tensor, targets: Tensor) -> None:
    errors = ti.alias_inplace_read(table, rows) - targets
    ti.alias_inplace_sub(table, rows, RATE * errors)


def stock_step(table: DTensor, rows: DTensor, targets: DTensor) -> None:
    # Each process has to pick out the rows that it holds, and number them within its shard.
    shard, mesh = table.to_local(), table.device_mesh
    places = rows.full_tensor() - mesh.get_local_rank() * -(-len(table) // mesh.size())
    mine = ((places >= 0) & (places < len(shard))).nonzero()[:, 0]
    found = shard.new_zeros(targets.shape).index_copy_(0, mine, shard.index_select(0, places[mine]))
    dist.all_reduce(found)
    errors = distribute_tensor(found, mesh, targets.placements, src_data_rank=None) - targets
    shard.index_add_(0, places[mine], (RATE * errors).full_tensor().index_select(0, mine), alpha=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a smaller table and batch")
    size, width, batch = (1001, 8, 64) if parser.parse_args().small else (500_001, 64, 16_384)
    dist.init_process_group("gloo", timeout=timedelta(minutes=1))
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))

    def sharded(tensor: Tensor) -> DTensor:
        return distribute_tensor(tensor, mesh, [Shard(0)], src_data_rank=None)

    # Every process makes all the data, so that it can check its shard against an unsharded run.
    torch.manual_seed(0)
    unsharded = torch.randn(size, width)
    steppers = {"torch_inplace": step, "stock PyTorch": stock_step}
    tables = {name: sharded(unsharded.clone()) for name in steppers}
    times: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(21):
        # A few rows are popular, wherever they lie.
        rows = (size ** torch.rand(batch)).long() * 7919 % size
        targets = (rows[:, None] + torch.arange(width)).sin()
        step(unsharded, rows, targets)
        for name, stepper in steppers.items():
            arguments = tables[name], sharded(rows), sharded(targets)
            dist.barrier()
            began = time.perf_counter()
            stepper(*arguments)
            times[name].append(time.perf_counter() - began)

    ours, stock, alone = (table.to_local() for table in (*tables.values(), sharded(unsharded)))
    torch.testing.assert_close(ours.view(torch.int32), alone.view(torch.int32))
    torch.testing.assert_close(ours, stock)

    offsets = torch.arange(0, batch, 8)
    pooled = []
    for table in (tables["torch_inplace"].requires_grad_(), unsharded.requires_grad_()):
        pooled.append(functional.embedding_bag(rows, table, offsets, mode="sum"))
        pooled[-1].square().sum().backward()
    assert torch.equal(pooled[0].full_tensor(), pooled[1])
    assert torch.equal(tables["torch_inplace"].grad.to_local(), sharded(unsharded.grad).to_local())
    dist.barrier()
    if dist.get_rank() == 0:
        for name, each in times.items():
            print(f"{name}: {sorted(each)[10] * 1e3:.1f} ms a step")
        print("The tables agree, and ours has the bits of a single process.")
        print(f"So do {len(offsets)} bags and their gradient.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
