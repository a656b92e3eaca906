"""The papers' experiments, as TOML files over one runner."""
