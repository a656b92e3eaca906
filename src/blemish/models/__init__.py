"""The networks, in PyTorch. `registry` names and builds them all."""
