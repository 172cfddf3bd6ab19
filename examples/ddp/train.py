"""Train a small network with DistributedDataParallel, and survive being stopped.

It runs under plain env://, torchrun and `per: gpu`, with nccl on real cards and
gloo otherwise. A run that resumes ends with the same weights, bit for bit, as
one that was never disturbed.
"""

import argparse
import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES = 16
BATCH = 32


def say(line: str) -> None:
    """Print in one write, since torchrun's workers share their output."""
    print(line + "\n", end="", flush=True)


def mean_in_rank_order(
    group: dist.ProcessGroup | None, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Average gradients in a fixed order.

    DDP lays its buckets out anew after the first step of each run. With three
    ranks or more, that changes the order of an all-reduce's sums, and so their
    rounding. A job that needs no exact resume should leave this hook out.
    """
    own = bucket.buffer()
    parts = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, own, group)
    own.zero_()
    for part in parts:
        own.add_(part)
    result: torch.futures.Future[torch.Tensor] = torch.futures.Future(
        devices=[own.device] if own.is_cuda else None
    )
    result.set_result(own.div_(len(parts)))
    return result


def batch(step: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Make data that depends on the step and the rank alone."""
    seed = step * dist.get_world_size() + dist.get_rank()
    inputs = torch.randn(BATCH, FEATURES, generator=torch.Generator().manual_seed(seed))
    targets = torch.sin(inputs[:, :1]) + 0.5 * inputs[:, 1:2]
    return inputs.to(device), targets.to(device)


def save(path: Path, state: dict[str, Any]) -> None:
    """Replace the checkpoint in one step, so that a kill never leaves half of one."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def load(path: Path | None) -> dict[str, Any] | None:
    """Give every rank the checkpoint of rank 0, so that all resume at one step."""
    states: list[dict[str, Any] | None] = [None]
    if dist.get_rank() == 0 and path and path.exists():
        states[0] = torch.load(path, map_location="cpu", weights_only=True)
    dist.broadcast_object_list(states, src=0)
    return states[0]


def agree(received: set[int], device: torch.device) -> tuple[bool, bool]:
    """Tell whether any rank was warned, and whether any was told to stop.

    Signals reach ranks at different moments, and all must act at the same step.
    """
    warned, stopped = signal.SIGUSR1 in received, signal.SIGTERM in received
    if warned:
        received.remove(signal.SIGUSR1)
    votes = torch.tensor([warned, stopped], dtype=torch.int32, device=device)
    dist.all_reduce(votes)
    return bool(votes[0]), bool(votes[1])


def digest(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    return hashlib.sha256(bytes(weights.view(torch.uint8).tolist())).hexdigest()


def train(args: argparse.Namespace, device: torch.device, received: set[int]) -> int:
    rank, world_size = dist.get_rank(), dist.get_world_size()
    folder = os.environ.get("SCHED_CHECKPOINT_DIR")
    checkpoint = Path(folder, "checkpoint.pt") if folder else None
    say(f"rank {rank} of {world_size} on {device}, pid {os.getpid()}")

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, 1))
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    done, last_loss = 0, None
    if state := load(checkpoint):
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done, last_loss = state["step"], state["loss"]
        say(f"resumed after step {done}")
    parallel = DistributedDataParallel(model)
    parallel.register_comm_hook(None, mean_in_rank_order)

    for step in range(done + 1, args.steps + 1):
        inputs, targets = batch(step, device)
        loss = nn.functional.mse_loss(parallel(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        last_loss = loss.item()
        say(f"step {step} loss {last_loss:.6f}")
        time.sleep(args.pause)

        warned, stopped = agree(received, device)
        if checkpoint and (warned or stopped or step % args.save_every == 0):
            if rank == 0:
                state = {
                    "model": model.state_dict(),
                    "optimizer": optimizer.state_dict(),
                    "step": step,
                    "loss": last_loss,
                }
                save(checkpoint, state)
                say(f"saved step {step}")
            dist.barrier()  # no rank leaves before the checkpoint is whole
        if stopped and step < args.steps:
            say(f"stopped after step {step}")
            return 128 + signal.SIGTERM

    weights = digest(model)
    if rank == 0:
        metrics = {
            "steps": args.steps,
            "resumed_after": done,
            "world_size": world_size,
            "loss": last_loss,
            "weights_sha256": weights,
        }
        Path("metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    say(f"weights sha256 {weights}")
    dist.barrier()
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="steps in all")
    parser.add_argument("--save-every", type=int, default=5, help="steps between saves")
    parser.add_argument("--pause", type=float, default=0, help="seconds after a step")
    args = parser.parse_args()
    if args.steps < 1 or args.save_every < 1 or args.pause < 0:
        parser.error("--steps and --save-every start at 1, and --pause at 0")

    received: set[int] = set()
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda caught, _frame: received.add(caught))

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    code = train(args, device, received)
    dist.destroy_process_group()
    return code


if __name__ == "__main__":
    sys.exit(main())
