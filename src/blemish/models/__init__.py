"""The networks, in PyTorch. `catalogue` names and builds them all."""
