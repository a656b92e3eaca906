"""Where the server sends its verdicts."""
