"""Names that configs and docs give as text, which no type checker sees."""

import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[2]
CONFIGS = sorted(
    [*ROOT.glob("bundles/*/configs/*.yaml"), *ROOT.glob("common/relumen/studies/plans/*.yaml")]
)
DOCS = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("bundles/*/docs/*.md")])


def find_matches(pattern, paths):
    texts = (path.read_text(encoding="utf-8") for path in paths)
    return sorted({match for text in texts for match in re.findall(pattern, text)})


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [(r"_target_: (relumen[\w.]+)", CONFIGS), (r"\b(relumen(?:\.\w+)+)", DOCS)],
    ids=["configs", "docs"],
)
def test_python_names_resolve(pattern, paths):
    names = find_matches(pattern, paths)
    assert len(names) > 10
    for name in names:
        resolve_name(name)


def test_documented_modules_exist():
    modules = find_matches(r"`((?:\w+/)+\w+\.py)`", DOCS)
    assert len(modules) > 10
    directories = ROOT, ROOT / "common/relumen"
    assert not [name for name in modules if not any((d / name).exists() for d in directories)]


def test_exported_names_resolve():
    stubs = sorted((ROOT / "common").rglob("__init__.pyi"))
    assert len(stubs) > 10
    for stub in stubs:
        package = import_module(".".join(stub.parent.relative_to(ROOT / "common").parts))
        for name in package.__all__:
            getattr(package, name)


def test_command_functions_resolve():
    names = find_matches(r'"([\w.]+:\w+)"', (ROOT / "common/relumen/cli").glob("*_commands.py"))
    assert len(names) > 10
    for name in names:
        assert callable(resolve_name(f"relumen.{name}"))
