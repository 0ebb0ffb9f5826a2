"""Compile for a described GPU with XLA's CUDA plugin, which needs no driver for that."""

import importlib
import pkgutil

import jax
import jax_plugins
from jax._src import lib, xla_bridge

GPU = """
    platform_name: "CUDA"
    gpu_device_info {
        cuda_compute_capability { major: 8 }
        core_count: 108 fpus_per_core: 64 clock_rate_ghz: 1.4
        threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
        block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        registers_per_block_limit: 65536 registers_per_core_limit: 65536
        shared_memory_per_block: 49152 shared_memory_per_block_optin: 166912 shared_memory_per_core: 167936
        device_memory_size: 80000000000 memory_bandwidth: 2000000000000 l2_cache_size: 41943040
    }
"""

name = max(found.name for found in pkgutil.iter_modules(jax_plugins.__path__) if "xla_cuda" in found.name)
plugin = importlib.import_module(f"jax_plugins.{name}")
jax.config.update("jax_platforms", "cpu")
jax.devices()
if not lib.xla_client.pjrt_plugin_loaded("cuda"):
    lib.xla_client.load_pjrt_plugin_dynamically("cuda", str(plugin._get_library_path()))
lib.xla_client.initialize_pjrt_plugin("cuda")
# An old plugin calls its devices "gpu", which JAX resolves only with a GPU.
xla_bridge.canonicalize_platform = lambda platform: "cuda" if platform == "gpu" else platform
extension = getattr(lib, "_jax", None) or lib.xla_extension
topology = extension.get_default_c_api_topology("cuda", "model", {"target_config": GPU, "topology": "1x1x1"})
sharding = jax.sharding.SingleDeviceSharding(topology._make_compile_only_devices()[0])
jax.jit(jax.numpy.sin).lower(jax.ShapeDtypeStruct((8,), "float32", sharding=sharding)).compile()
