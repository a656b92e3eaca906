"""`blemish label`: from a folder of photos to a data set, in the editor of the review page."""
