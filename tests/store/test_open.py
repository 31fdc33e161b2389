import re
import subprocess
import sys
from pathlib import Path

import pytest

from antiphon.protocol.errors import StoreError
from antiphon.store import MemoryStore, default_path, open_store
from antiphon.store.postgres import PostgresStore


def test_a_setting_beats_the_environment_which_beats_the_default(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTIPHON_STORE", "")
    assert open_store(None, "tester").path == Path(default_path("tester")).resolve()
    monkeypatch.setenv("ANTIPHON_STORE", ":memory:")
    assert isinstance(open_store(None, "tester"), MemoryStore)
    assert open_store(tmp_path / "a.db", "tester").path == tmp_path / "a.db"
    assert open_store("postgres://db/app", "tester").shared
    own = MemoryStore()
    assert open_store(own, "tester") is own


def test_every_agent_name_gets_a_safe_file_of_its_own():
    names = ["tester", "Tester", "a/b", "a-b", "../a", "", ".", "con", "日本", "中国", "\ud83d\0"]
    paths = [Path(default_path(name)) for name in [*names, "x" * 999, "x" * 998]]
    assert paths[0].name == "tester.db"
    assert len({path.name for path in paths}) == len(paths)
    assert {path.parent for path in paths} == {paths[0].parent}
    assert all(re.fullmatch(r"(?!con\.)[a-z0-9_-]{1,99}\.db", path.name) for path in paths)


def test_an_unknown_url_is_refused_without_being_repeated():
    with pytest.raises(StoreError, match=r"not mysql://$"):
        open_store("mysql://ann:secret@db/app", "tester")


@pytest.mark.parametrize(
    ("query", "kept"), [("lease=2.5", ""), ("lease=2.5&sslmode=require", "sslmode=require")]
)
def test_a_postgresql_url_may_set_the_lease(query, kept):
    url = f"postgresql://db/app?{query}"
    for store in (open_store(url, "tester"), PostgresStore(url, pool_size=4)):
        assert store._lease == 2.5
        assert kept in store._address.conninfo


@pytest.mark.parametrize("query", ["pool_size=4", "lease=30s", "sslmod=require"])
def test_a_wrong_parameter_in_a_url_is_not_blamed_on_the_password_alone(query):
    with pytest.raises(StoreError, match="libpq's parameters"):
        open_store(f"postgresql://db/app?{query}", "tester")


def test_no_database_library_loads_before_it_is_used():
    program = "import sys, antiphon.store as s; s.open_store(':memory:', ''); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"sqlite3", "psycopg", "platformdirs"} & set(modules)


@pytest.mark.parametrize(
    "setting", ["host=db password=secret", "password = secret", '"postgresql://u:secret@db/a"']
)
def test_a_database_that_is_named_wrongly_is_not_taken_for_a_file(setting):
    with pytest.raises(StoreError, match="begins with postgresql://") as raised:
        open_store(setting, "tester")
    assert "secret" not in str(raised.value)


def test_spaces_around_a_url_do_not_count():
    assert open_store(" postgresql://u:secret@db/a\n", "tester").shared
