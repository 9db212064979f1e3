import pytest

from edgekit.core.errors import InputError
from edgekit.evaluation.plots import CREATOR_TAG, check_plot_path


def test_check_plot_path_rejects_unsupported_suffix(tmp_path):
    with pytest.raises(InputError, match=r"plot=.*curves\.jpg.*unsupported suffix"):
        check_plot_path(tmp_path / "curves.jpg", force=True)


def test_check_plot_path_requires_force_only_for_untracked_file(tmp_path):
    path = tmp_path / "curves.SVG"
    path.write_text(f"<svg>{CREATOR_TAG}</svg>")
    check_plot_path(path, force=False)
    path.write_text("<svg></svg>")
    check_plot_path(path, force=True)
    with pytest.raises(InputError, match=r"already exists.*`plot`.*force=True"):
        check_plot_path(path, force=False)
