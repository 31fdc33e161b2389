import pytest

from antiphon.roots import confine


@pytest.mark.rule("SEC-3")
def test_a_loop_of_links_hides_no_link_that_leads_outside(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    (root / "loop").symlink_to("loop")
    (root / "out").symlink_to(tmp_path)

    with pytest.raises(PermissionError):
        confine("loop/../out/secret", [root])
    assert confine("loop", [root]) == root / "loop"  # opening it is what fails
