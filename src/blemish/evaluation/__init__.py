"""Scoring a model file on labelled images."""
