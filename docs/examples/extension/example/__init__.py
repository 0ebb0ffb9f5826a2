"""Importing this package adds its operators to torch.ops.example."""

from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("operators.so"))
