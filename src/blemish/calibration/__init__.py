"""What a trained network needs before it may pass a part: calibrated scores, thresholds and their bounds."""
