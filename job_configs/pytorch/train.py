"""Tells two spirals apart with a small network. Each process trains on its own share of the points."""

import argparse
import os

import torch
from torch import distributed, nn


def spirals(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    random = torch.Generator().manual_seed(seed)
    labels = torch.randint(2, (count,), generator=random)
    radius = torch.rand(count, generator=random)
    angle = 3 * torch.pi * radius + torch.pi * labels
    points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return points + 0.03 * torch.randn(count, 2, generator=random), labels


def fastest_group(device: torch.device) -> distributed.ProcessGroup | None:
    """NCCL needs a GPU for each process, which a rehearsal on one machine may not have."""
    if device.type != "cuda":
        return None
    cards = [None] * distributed.get_world_size()
    distributed.all_gather_object(cards, str(torch.cuda.get_device_properties(device).uuid))
    return distributed.new_group(backend="nccl") if len(set(cards)) == len(cards) else None


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rate", type=float, default=0.01)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch-norm", action="store_true")
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()

    distributed.init_process_group("gloo")
    rank, width = distributed.get_rank(), options.width
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    print(f"process {rank + 1} of {distributed.get_world_size()}, on {device}")
    norm = nn.BatchNorm1d(width) if options.batch_norm else nn.Identity()
    network = nn.Sequential(
        nn.Linear(2, width), norm, nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2)
    )
    shared = nn.parallel.DistributedDataParallel(network.to(device), process_group=fastest_group(device))
    optimizer = torch.optim.Adam(shared.parameters(), options.rate)
    points, labels = (each.to(device) for each in spirals(2048, seed=1 + rank))
    test_points, test_labels = (each.to(device) for each in spirals(2048, seed=0))

    for epoch in range(1, options.epochs + 1):
        shared.train()
        for batch in torch.randperm(len(points)).split(128):
            loss = nn.functional.cross_entropy(shared(points[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if rank == 0:
            with torch.no_grad():
                accuracy = (network.eval()(test_points).argmax(1) == test_labels).float().mean()
            print(f"epoch {epoch}: loss {loss.item():.4f} accuracy {accuracy:.4f}")
    if rank == 0:
        torch.save(network.cpu().state_dict(), "model.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
