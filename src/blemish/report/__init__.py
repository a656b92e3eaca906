"""Pages, charts and pictures. Every page is one file that opens offline."""
