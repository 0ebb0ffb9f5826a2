"""The machine that composer runs on: its driver, its GPUs and its compilers."""
