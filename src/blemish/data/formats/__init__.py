"""One module per label format. Each has `claims`, which picks its files, and `read`, which reads one of them."""
