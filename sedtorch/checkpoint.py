"""Checkpoint files: replaced whole or not at all, and read without running any code."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sedtask.console import InputError
from sedtask.files import replacing

KIND = "conformer-sed"
FORMAT = 1  # docs/training.md lists the fields

Checkpoint = dict[str, Any]


def write(path: Path, checkpoint: Checkpoint) -> None:
    data = io.BytesIO()
    torch.save({**checkpoint, "kind": KIND, "format": FORMAT}, data)
    replace(path, data.getbuffer())


def replace(path: Path, data: bytes | memoryview) -> None:
    try:
        with replacing(path) as file:
            file.write(data)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}); "
            "make room there, and the same command goes on from the last saved epoch"
        ) from None


def read(path: str | Path) -> Checkpoint:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder; give the ckpt.pt of a run")
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such checkpoint; train.py writes runs/<run>/ckpt.pt")
    with open(path, "rb") as file:
        try:
            intact = zipfile.ZipFile(file).testzip() is None  # torch.load checks no checksum
            file.seek(0)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # a damaged file fails in many ways
            intact = False
    if not intact:
        raise InputError(
            f"{path}: truncated, damaged or not a checkpoint of train.py; "
            "copy it again, or train again with --restart"
        )
    if not isinstance(checkpoint, dict) or checkpoint.get("kind") != KIND:
        raise InputError(f"{path}: written by another program; give a ckpt.pt of train.py")
    if checkpoint.get("format") != FORMAT:
        raise InputError(
            f"{path}: format {checkpoint.get('format')} is newer than this code's {FORMAT}; "
            "update the code"
        )
    return checkpoint


def weights(network: nn.Module) -> dict[str, torch.Tensor]:
    """A copy on the CPU, which further training leaves alone."""
    return {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}


def restore(network: nn.Module, saved: dict[str, torch.Tensor], path: str | Path) -> None:
    try:
        network.load_state_dict(saved)
    except RuntimeError:
        raise InputError(
            f"{path}: its weights do not fit the network in sed.py; use the code that trained it"
        ) from None
