"""Training, export and Grad-CAM. Needs the `train` extra."""
