"""The PiDiNet network, its checkpoints and its ONNX export."""
