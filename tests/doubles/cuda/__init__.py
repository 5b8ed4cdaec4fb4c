"""Stand-ins for NVIDIA's driver and runtime."""
