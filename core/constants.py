"""The input and output signature of every model and engine, and constants that several packages share."""

INPUT_NAME = "image"  # uint8, N×H×W×3, RGB
OUTPUT_NAME = "edges"  # float32 probabilities, N×1×H×W
BSDS_SIZE = (321, 481)
MIN_IMAGE_SIDE = 8  # Three 2×2 pooling layers must leave at least one pixel.
MIN_RESOLUTION = 50  # Percent. Below it, bilinear downsampling skips pixels.
PREPROCESSING = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "controlnet": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
}
"""The per-channel mean and standard deviation that normalize RGB / 255."""
CALIBRATION_METHODS = ("output", "max", "percentile", "entropy")
