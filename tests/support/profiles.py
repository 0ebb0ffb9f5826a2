"""A profile that uses most keys, and a reader for profiles given as text."""

from pathlib import Path

from composer.spec.profile import load_profile

CLEAN = """\
name = "Train_1"
extends = "runtime-only"
sources = [{ path = "My_Env", name = "Mine", kind = "wheels" }]
outputs = ["dev"]
cuda = "12.10"
architectures = ["sm_90", "8.6"]
host-compiler = "G++_12"
frameworks = ["jax==0.4"]
allow = ["ptxas-clamping"]
library-path = false
views = ["bazel"]

[components]
nvcc = "*"
cublas = "12.10"
cudnn = { version = ">=9.8, <10", source = "Mine", outputs = ["static"], optional = true }
profiler-api = "*"

[overrides]
"bin/Ptx_as" = "Fixed/ptx_as"

[env]
My_Var = "Some_Value"
my_var = { prepend = "A_b" }

[chroot]
base = "minimal"
"""


def read(text, encoding="utf-8"):
    Path("p.toml").write_bytes(text.encode(encoding))
    return load_profile("p.toml")
