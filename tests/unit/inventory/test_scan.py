"""Reporting the files and packages that no recipe claims."""

import os
from dataclasses import replace

from composer.inventory.inventory import Inventory, find_unclaimed
from composer.inventory.scan import scan_inventory
from composer.sources.detect import open_source
from composer.spec.catalogue import load_catalogue
from composer.spec.profile import SourceSpec
from tests.support import cuda, models
from tests.support.layouts import inventory


def test_an_unclaimed_file_is_reported_with_any_reason():
    extra = {"lib/plugins/libnew.so": "", "lib/libcuda.so.1": "", "share/notes.txt": ""}
    found = inventory(cuda.install(cuda.install("site", 13, cublas="13.1"), 13, nccl="2.28", extra=extra))
    reasons = {
        os.path.basename(unclaimed.path): bool(unclaimed.reason)
        for unclaimed in find_unclaimed(found, ["nccl"])
    }
    assert reasons == {"libnew.so": False, "libcuda.so.1": True}
    assert find_unclaimed(found, ["cublas"]) == []


def test_of_what_a_source_passed_over_only_what_a_recipe_names_is_shown():
    cuda.install("site", 13, nccl="2.30.7")
    source = open_source(SourceSpec(models.wheel("site", "six", "1.0", {"six.py": ""}), "site"))
    skipped = tuple((package, "it is for i386") for package in source.contents.packages)
    source = replace(source, contents=replace(source.contents, packages=(), passed_over=skipped))
    passed_over = scan_inventory(Inventory([source], load_catalogue())).passed_over
    assert [(skipped.name, skipped.version, skipped.reason) for skipped in passed_over] == [
        ("nccl", "2.30.7", "nvidia-nccl-cu13: it is for i386")
    ]
