"""A repository made from a local tree: whole directories are linked, and versions are read from names."""

_BUILD = """
package(default_visibility = ["//visibility:public"])
exports_files(glob(["bin/nvcc", "lib/stubs/*"], allow_empty = True))
filegroup(name = "tools", srcs = glob(["bin/**", "nvvm/**", "include/**"], allow_empty = True))
cc_library(name = "headers", hdrs = glob({headers}, allow_empty = True), includes = {includes})
cc_library(name = "{name}", srcs = {libraries}, deps = [":headers"])
"""

def _redist(ctx):
    root = ctx.getenv(ctx.attr.variable) or fail(ctx.attr.variable + " is not set: this would be a download")
    for directory in ctx.attr.directories:
        if not ctx.path(root + "/" + directory).exists:
            fail("%s has no %s" % (root, directory))
        ctx.symlink(root + "/" + directory, directory)
    libraries, includes = [], ["cub", "libcudacxx/include", "thrust"]
    if ctx.attr.library:
        stem = ctx.attr.library + ".so."
        names = [each.basename for each in ctx.path("lib").readdir() if each.basename.startswith(stem)]
        libraries = ["lib/" + name for name in names if name[len(stem):].isdigit()]
        if libraries and ctx.attr.dotted and len(names) != 2:
            fail("%s needs one name with its full version: %s" % (ctx.attr.library, names))
        includes = ["include"] if libraries else []
    headers = [each + "/**" for each in includes]
    if ctx.name in ["cudnn", "cupti"]:
        headers = ["include/%s*.h" % ctx.name]
    if ctx.name == "cudnn":
        # The only part that cudnnGetVersion loads. Bazel would hash a gigabyte for the others.
        libraries.append("lib/libcudnn_graph.so.9")
    ctx.file("BUILD", _BUILD.format(name = ctx.name, libraries = libraries, headers = headers, includes = includes))

redist = repository_rule(
    implementation = _redist,
    attrs = {
        "variable": attr.string(),
        "directories": attr.string_list(),
        "library": attr.string(),
        "dotted": attr.bool(),
    },
)

def _download(ctx):
    fail("@%s would be a download" % ctx.name)

download = repository_rule(implementation = _download)

def _configure(ctx):
    settings = {
        "CC": ctx.getenv("CC", ""),
        "RUNS_NVCC": "1" in [ctx.getenv("TF_NVCC_CLANG"), ctx.getenv("CUDA_NVCC")],
        "VERSION": ctx.getenv("HERMETIC_CUDA_VERSION", ""),
    }
    ctx.file("BUILD")
    ctx.file("defs.bzl", "".join(["%s = %r\n" % setting for setting in settings.items()]))

configure = repository_rule(implementation = _configure)
