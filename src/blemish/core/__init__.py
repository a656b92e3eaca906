"""The basics that every other layer uses: images, boxes, files, results and errors."""
