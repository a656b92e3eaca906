"""Running a model file. Nothing here imports PyTorch."""
