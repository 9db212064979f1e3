from support import CHECKPOINT


def test_log_level_flags(run_cli, workspace_copy, synthetic_dataset):
    assert "model.onnx is up to date" in run_cli("export", CHECKPOINT, "--data", synthetic_dataset).stderr
    assert run_cli("export", CHECKPOINT, "--quiet").stderr == ""
    assert "finished in" in run_cli("eval", "model.onnx", "--images", 1, "--verbose").stderr
