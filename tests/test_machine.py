"""A rank's share of the cores and the memory."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch

from readers import Loader, launchers, machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads CPU affinities")
GB = 10**9
SRUN = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_NODEID": "2", "SLURM_LOCALID": "3", "SLURM_CPUS_ON_NODE": "32"}
TORCHRUN = {"LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "3", "WORLD_SIZE": "16", "TORCHELASTIC_RUN_ID": "x"}


@pytest.fixture
def node(monkeypatch, tmp_path):
    """Makes this a machine of 32 cores and 64 GB, with the cgroup files that are given."""

    def set_up(environment=(), own_cores=32, gpus=0, own_cgroups="", files=()):
        monkeypatch.setattr(os, "environ", dict(environment))
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(32 if pid else own_cores)))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
        monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
        for name, text in {"own": own_cgroups, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    return set_up


@pytest.mark.parametrize(
    ("environment", "own_cores", "gpus", "ranks", "cores"),
    [
        ({}, 32, 8, 1, 32),
        (TORCHRUN, 32, 8, 4, 8),
        (TORCHRUN, 16, 8, 4, 8),  # bound to one of two NUMA nodes
        ({"LOCAL_WORLD_SIZE": "4"}, 16, 0, 4, 4),  # all of them under one taskset
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 8, 0, 4, 8),
        ({"WORLD_SIZE": "2", "LOCAL_RANK": "1", "MASTER_ADDR": "127.0.0.1"}, 32, 8, 2, 16),  # Lightning
        ({"WORLD_SIZE": "16", "LOCAL_RANK": "1", "MASTER_ADDR": "node0"}, 32, 8, 8, 4),
        ({"WORLD_SIZE": "16", "MASTER_ADDR": "pod0"}, 32, 0, 1, 32),  # a container for each rank
        (SRUN, 32, 8, 4, 8),
        (SRUN | {"SLURM_NODEID": "1"}, 32, 8, 8, 4),
        (SRUN | {"SLURM_CPUS_PER_TASK": "6"}, 6, 1, 4, 6),  # bound by srun
        (TORCHRUN | {"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "SLURM_CPUS_PER_TASK": "32"}, 32, 8, 4, 8),
        ({"SLURM_NTASKS": "8", "SLURM_TASKS_PER_NODE": "8"}, 32, 8, 1, 32),  # a batch script, without srun
    ],
)
def test_each_launchers_ranks_share_the_machine(node, environment, own_cores, gpus, ranks, cores):
    node(environment, own_cores, gpus)
    assert (launchers.local_ranks(), machine.usable_cores()) == (ranks, cores)
    assert machine.usable_memory_bytes() == 64 * GB // ranks


VERSION_2 = {
    "job/cpu.max": "1200000 100000",
    "job/memory.max": 20 * GB,
    "job/memory.stat": f"anon {3 * GB}\nfile {15 * GB}\nshmem {GB}\n",
    "job/step/task/cpu.max": "max 100000",
    "job/step/task/memory.max": "max",
    "other/memory.max": 1,
}
VERSION_1 = {
    "cpu/job/cpu.cfs_quota_us": 1200000,
    "cpu/job/cpu.cfs_period_us": 100000,
    "cpu/job/step/cpu.cfs_quota_us": -1,
    "cpu/job/step/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 2**63 - 4096,
    "memory/job/memory.limit_in_bytes": 20 * GB,
    "memory/job/memory.stat": f"rss 0\ntotal_cache {15 * GB}\ntotal_rss {3 * GB}\ntotal_shmem {GB}\n",
}


@pytest.mark.parametrize(
    ("own_cgroups", "files"),
    [
        ("0::/job/step/task\n", VERSION_2),
        ("4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/\n", VERSION_1),
        (
            "0::/docker/abc\n",
            {name.removeprefix("job/"): text for name, text in VERSION_2.items()},
        ),  # sees only its own
    ],
)
def test_the_limits_of_every_cgroup_above_count(node, own_cgroups, files):
    node(TORCHRUN, own_cgroups=own_cgroups, files=files)
    assert (machine.usable_cores(), machine.usable_memory_bytes()) == (3, 4 * GB)


def test_a_loader_that_was_made_before_the_other_ranks_leaves_them_their_cores(node):
    node(own_cores=8)
    loader = Loader(range(4))
    assert loader.threads == 8
    node({"LOCAL_WORLD_SIZE": "4"}, own_cores=8)
    assert loader.threads == 2
