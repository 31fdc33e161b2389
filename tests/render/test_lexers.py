import pytest

from antiphon.render.lexers import lexer_for


@pytest.mark.parametrize(
    ("language", "name"),
    [("Python", "Python"), ("a/b.h", "C"), ("a.sql", "SQL"), ("a/Makefile", "Makefile")],
)
def test_a_lexer_is_found_by_name_or_by_file(language, name):
    assert lexer_for(language).name == name
