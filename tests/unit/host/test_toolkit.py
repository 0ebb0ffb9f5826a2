"""Finding the toolkit that the environment selects."""

from pathlib import Path

from composer.host import toolkit
from tests.support import drivers, models


def test_which_nvcc_is_asked(monkeypatch):
    roots = {"usual": "11.8.1", "path": "12.0.1", "home": "12.1.1", "cxx": "12.2.1"}
    models.tree(".", {f"{root}/bin/nvcc": drivers.nvcc(version) for root, version in roots.items()})
    facts = toolkit.toolkit_facts()._replace(roots=(str(Path("usual").absolute()),))
    monkeypatch.setattr(toolkit, "toolkit_facts", lambda: facts)
    environ, versions = {}, []
    for name, value in [
        ("PATH", "x"),
        ("PATH", "path/bin"),
        ("CUDA_HOME", "home"),
        ("CUDACXX", "cxx/bin/nvcc -O2"),
    ]:
        environ[name] = value
        versions.append(toolkit.find_toolkit(environ)[0].version)
    assert versions == list(roots.values())
