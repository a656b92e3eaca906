"""Where the server gets its images."""
