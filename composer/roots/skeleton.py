"""The files that a root needs and no package ships, because an installer or a script creates them."""

import os
import shlex

from composer.layout import ENV_SCRIPT, ROOT_RECORD
from composer.plan.rendering import render
from composer.roots import ld_cache, model, record
from composer.roots.base import BaseBuilder
from composer.roots.tree import RootTree
from composer.spec.root_facts import root_facts


def add_skeleton(base: BaseBuilder, prefix: str) -> None:
    facts, tree = root_facts(), base.tree
    for path in facts.directories:
        tree.add_if_absent(path, model.directory_entry())
    for path in facts.temporary:
        tree.add(path, model.directory_entry(0o1777))
    texts = {
        **facts.files,
        "etc/profile": render("profile.sh", path=facts.path),
        "etc/profile.d/composer.sh": f". {shlex.quote(f'{prefix}/{ENV_SCRIPT}')}\n",
        # Sorted first, so that a component's library takes precedence over a package's.
        f"{ld_cache.LD_CONF_DIRECTORY}/000-composer.conf": f"{prefix}/lib\n/usr/local/lib\n",
    }
    if release := base.system.release:
        texts["etc/os-release"] = "".join(f'{key}="{value}"\n' for key, value in release.items())
    for path, text in texts.items():
        tree.add(path, model.data_entry(os.fsencode(text)))


def finalize_tree(tree: RootTree, prefix: str, environment: dict[str, str]) -> None:
    """Drop dangling links, then add the files that describe all the others: ld.so.cache and the record."""
    tree.drop_dangling_links()
    tree.add("etc/ld.so.cache", model.data_entry(ld_cache.dump_ld_cache(ld_cache.ld_cache_libraries(tree))))
    files = [
        path
        for path, entry in tree.entries.items()
        if entry.kind != "directory" and not path.startswith(f"{prefix[1:]}/")
    ]
    tree.add(ROOT_RECORD, model.data_entry(record.dump_root_record(prefix, environment, files)))
