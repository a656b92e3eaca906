"""Images, boxes, results and errors: what every other layer speaks."""
