"""Separate the variants of a component within one package, so that no candidate mixes them.

cuTENSOR's archive has lib/11/ and lib/12/, and a /usr can have nvshmem/12/ and nvshmem/13/.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from composer.resolve.candidate import ComponentFile, Variant
from composer.resolve.members import deduplicate_places, remove_dev_links
from composer.resolve.mixtures import split_versions
from composer.resolve.places import library_stem
from composer.spec.recipe import Recipe
from composer.spec.versions import Numbers, parse_version

_CUDA_DIRECTORY = re.compile(r"(?:^|/)(?:include|lib|lib64|bin)/(?:.*?[/_])?([0-9]{2}(?:\.[0-9]+)?)/")


def split_variants(files: Sequence[ComponentFile], recipe: Recipe) -> Iterator[Variant]:
    """Split a component's files into one variant per CUDA major and version."""
    for cuda, listed in _group_by_cuda_directory(files):
        without_dev_links = list(remove_dev_links(listed, recipe))
        # Only trees are split: a package manager's list is trusted, and an archive cannot be read yet.
        is_tree = all(file.package.format == "tree" for file in listed)
        variants = (
            split_versions(without_dev_links, listed, recipe) if is_tree else [Variant(without_dev_links)]
        )
        yield from (
            Variant(deduplicate_places(variant.files), cuda, variant.header_mismatch)
            for variant in variants
            if variant.files
        )


def _group_by_cuda_directory(files: Sequence[ComponentFile]) -> Iterator[tuple[Numbers, list[ComponentFile]]]:
    variants: dict[str, list[ComponentFile]] = defaultdict(list)
    for file in files:
        match = _CUDA_DIRECTORY.search(file.listed.path)
        # Only a directory that the recipe moved files out of distinguishes variants.
        variants[match[1] if match and f"{match[1]}/" not in file.place else ""].append(file)
    plain = variants.pop("", [])
    # update-alternatives links one of the variants into the standard directories.
    variant_paths = {file.real for variant in variants.values() for file in variant if file.real}
    plain = [file for file in plain if file.real not in variant_paths]
    stands_alone = not variants or any(file.real and library_stem(file.place) for file in plain)
    if stands_alone:
        yield (), plain
    for name, variant in sorted(variants.items()):
        yield parse_version(name)[:1], variant + ([] if stands_alone else plain)
