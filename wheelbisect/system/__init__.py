"""The GPU, the driver, the disk and processes."""
