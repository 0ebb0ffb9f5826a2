import sys

import torch

sys.stdout.write(f"built with {torch.ops.example.built_with()}\n")
