"""Post-training INT8 and FP16 quantization. It needs only an ONNX model and calibration images."""
