import inspect
import pickle
import re
from pathlib import Path

import pytest
from support import CHECKPOINT, ROOT, read_records

import edgekit
from edgekit.cli.main import COMMANDS
from edgekit.options.base import iterate_options


def test_api_runs_stages_and_prints_nothing(tmp_path, synthetic_dataset, capfd):
    options = {"output_directory": str(tmp_path), "data": synthetic_dataset, "image_count": 4}
    exported = edgekit.export(str(CHECKPOINT), **options)
    assert (exported.status, exported.path, exported.written) == ("passed", tmp_path / "model.onnx", (exported.path,))
    quantized = edgekit.quantize(precision="FP16", max_drift=0.1, size=[64, 96], **options)
    assert quantized.model_path == tmp_path / "model.fp16.onnx" and quantized.stages[2].status == "passed"
    assert read_records(tmp_path)["model.onnx"]["command"].startswith("edgekit.export(")
    scores = edgekit.evaluate(exported.path, data=synthetic_dataset, image_count=4)
    assert scores.ods == exported.stages[-1].accuracy.ods
    assert capfd.readouterr().out == ""


def test_gate_error_carries_result_and_names_keywords(workspace_copy, synthetic_dataset, small_crops):
    with pytest.raises(edgekit.GateError) as raised:
        edgekit.prune(ratio=0.6, minutes=0, output_directory=workspace_copy, data=synthetic_dataset, image_count=4)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.result.path == workspace_copy / "model.pruned.rejected.onnx"
    assert "`max_drift`" in error.hint and "--" not in str(error)


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"size": (500, 500), "max_size": (400, 400)}, "size=(500, 500) exceeds max_size=(400, 400)."),
        ({"batch_size": 1.5}, "batch_size=1.5 is invalid. Expected an integer that is at least 1 and at most 256."),
        ({"max_drift": float("nan")}, "max_drift=nan is invalid. Expected a number that is at least 0 and at most 1."),
    ],
)
def test_input_error_uses_python_spelling(options, expected):
    with pytest.raises(edgekit.InputError) as raised:
        edgekit.build(Path("model.onnx"), **options)
    assert raised.value.message == expected


@pytest.mark.parametrize("name", ["export", "prune", "quantize", "build", "run", "evaluate"])
def test_function_documents_every_parameter(name):
    function = getattr(edgekit, name)
    first, *others = inspect.signature(function).parameters.values()
    assert first.kind == first.POSITIONAL_OR_KEYWORD and {other.kind for other in others} == {first.KEYWORD_ONLY}
    assert all(f"\n    {parameter.name}: " in function.__doc__ for parameter in (first, *others))


def test_every_option_in_a_message_has_a_flag():
    groups = [
        entry.annotation for command in COMMANDS.values() for entry in inspect.signature(command).parameters.values()
    ]
    declared = {field.name for group in groups for field, _ in iterate_options(group)}
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("[a-su-z]*/**/*.py"))
    used = set(re.findall(r"""format_option\(["'](\w+)""", source))
    assert len(used) > 20 and used <= declared
