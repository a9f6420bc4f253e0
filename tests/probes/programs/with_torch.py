import multiprocessing
import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from layouts import main, native
from torch.utils.data import DataLoader


class Samples:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return native().rank_of(None)


def loader_worker_crashes():
    list(DataLoader(Samples(), num_workers=2))


def read_only_tensor():
    import numpy as np

    np.save("readings.npy", np.ones((500, 8), "float32"))
    batch = torch.from_numpy(np.load("readings.npy", mmap_mode="r"))[100:]
    batch.mul_(2)  # here


def only_rank_0_logs():  # records rank-desync, in torchrun
    dist.init_process_group("gloo")
    loss = torch.ones(3)
    if os.environ["RANK"] == "0":
        dist.all_reduce(loss)  # here
    dist.barrier()  # here


def rank_stuck_before_a_broadcast():  # records rank-desync, in torchrun
    dist.init_process_group("gloo")
    if os.environ["RANK"] == "0":
        multiprocessing.get_context("fork").Process(target=threading.Event().wait).start()
    else:
        threading.Event().wait()
    dist.broadcast(torch.ones(3), 1)


def rank_0_is_slow():  # records ok, in torchrun
    dist.init_process_group("gloo")
    if os.environ["RANK"] == "0":
        time.sleep(8)
    dist.barrier()
    assert "torch._inductor" not in sys.modules, "reading the collectives imported the compiler"
    dist.destroy_process_group()


def summed_losses():  # records retained-objects
    from leaks import steps

    model, total = torch.nn.Linear(250, 1000), 0  # here
    for _ in steps():
        total = total + model(torch.ones(250, 250)).square().mean()  # here


if __name__ == "__main__":
    main(globals())
