"""The detectors' losses. Each takes raw outputs and padded targets (B, M, 5), and works in float32."""
