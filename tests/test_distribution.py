"""What is built for users, and how they are told to install it."""

import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def build(target, source, into):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", into]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return next(into.iterdir())


def test_a_wheel_built_from_the_sdist_holds_the_whole_package_and_nothing_else(tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path, filter="data")
    (source,) = tmp_path.glob("antiphon-*")
    assert {path.name for path in source.iterdir() if path.is_dir()} == {"src", "docs", "examples"}
    with zipfile.ZipFile(build("wheel", source, tmp_path / "wheel")) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {"antiphon/server/page/page.js", "antiphon/py.typed"} <= held
    assert held == {
        path.relative_to(ROOT / "src").as_posix()
        for path in (ROOT / "src/antiphon").rglob("*")
        if path.suffix in (".py", ".typed", ".html", ".css", ".js")
    }


def test_development_installs_every_extra_and_pins_its_libraries():
    def names(requirements):
        return {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}

    extras = PROJECT["project"]["optional-dependencies"]
    assert f'".[{",".join(sorted(extras))}]"' in (ROOT / "Makefile").read_text("utf-8")
    for requirements in extras.values():
        assert names(requirements) <= names(PROJECT["dependency-groups"]["dev"])


def test_nothing_tells_users_to_install_a_package_by_our_name():
    """We publish none, so that name could fetch a stranger's."""
    patterns = ("*.md", "docs/**/*.md", "examples/*.py", "src/**/*.py")
    by_name = re.compile(r"""(install|uv add|uvx)\s+['"]?antiphon\b(?!(\[[\w,-]+\])? @)""")
    files = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert [path.name for path in files if by_name.search(path.read_text("utf-8"))] == []
