from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from edgekit.core.option_names import OptionFormatter, format_call, format_option, use_option_formatter


class FlagFormatter(OptionFormatter):
    def format_option(self, name, value):
        return f"--{name}"


@pytest.mark.parametrize(
    "name, value, expected_text",
    [
        ("data", None, "`data`"),
        ("check", False, "check=False"),
        ("precision", "fp16", "precision='fp16'"),
        ("max_size", (400, 400), "max_size=(400, 400)"),
        ("plot", Path("curves.png"), "plot='curves.png'"),
    ],
)
def test_format_option_defaults_to_python_syntax(name, value, expected_text):
    assert format_option(name, value) == expected_text


def test_format_call_omits_only_none_options():
    actual_text = format_call("quantize", Path("model.onnx"), data=None, check=False)
    assert actual_text == "`edgekit.quantize('model.onnx', check=False)`"


def test_use_option_formatter_applies_to_other_threads():
    with use_option_formatter(FlagFormatter()), ThreadPoolExecutor(1) as pool:
        assert pool.submit(format_option, "force", True).result() == "--force"


def test_use_option_formatter_restores_default_after_exception():
    with pytest.raises(RuntimeError), use_option_formatter(FlagFormatter()):
        raise RuntimeError
    assert format_option("force", True) == "force=True"
