"""Labelled images: reading them in any format, finding copies, splitting and checking them."""
