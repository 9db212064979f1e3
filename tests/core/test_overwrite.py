import pytest

from edgekit.core.errors import InputError
from edgekit.core.overwrite import check_overwrite


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "output.png"
    path.write_text("user data")
    return path


def test_check_overwrite_accepts_new_path(tmp_path):
    check_overwrite(tmp_path / "new.png", force=False)


@pytest.mark.parametrize("is_replaceable", [None, lambda path: False])
def test_check_overwrite_requires_force_for_existing_file(existing_path, is_replaceable):
    check_overwrite(existing_path, True, is_replaceable)
    with pytest.raises(InputError) as raised:
        check_overwrite(existing_path, False, is_replaceable, option="output")
    assert str(existing_path) in raised.value.message
    assert "`output`" in raised.value.hint and "force=True" in raised.value.hint


def test_check_overwrite_applies_is_replaceable_only_to_files(existing_path):
    check_overwrite(existing_path, False, lambda path: True)
    with pytest.raises(InputError, match="already exists"):
        check_overwrite(existing_path.parent, False, lambda path: True)


def test_check_overwrite_rejects_input_despite_force(existing_path, tmp_path):
    link_path = tmp_path / "link.png"
    link_path.symlink_to(existing_path)
    for path in (existing_path, link_path):
        with pytest.raises(InputError, match="would overwrite an input"):
            check_overwrite(path, True, lambda path: True, inputs={existing_path.resolve()})
