"""From a trained network to an ONNX graph: export, quantisation, and the checks against the network."""
