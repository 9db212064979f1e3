"""GPU and Jetson detection."""
