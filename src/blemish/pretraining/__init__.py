"""Making the weights that ship with Blemish: `python -m blemish.pretraining --help`."""
