"""`blemish serve`: the HTTP API, the operator's page, the folder watcher and the inspection log."""
