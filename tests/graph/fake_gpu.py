"""Makes a Torch with no CUDA report GPUs. Nothing can run on them."""

import torch

from joinfit.graph import devices


def pretend_gpus(monkeypatch, count=1, free_mb=8_000):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_mb * 2**20, 2**33))
    monkeypatch.setattr(devices, "find_spec", lambda name: name)
    monkeypatch.setattr(devices, "which", lambda name: name)


def pass_the_trial(monkeypatch):
    monkeypatch.setattr(devices, "_check_trial_step", lambda device, dim: None)


def about_devices(record):
    return [notice for notice in record.notices if notice.startswith("training on the CPU")]
