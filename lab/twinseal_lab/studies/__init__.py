"""One module for each paper: its experiment, its tables and its conclusions."""
