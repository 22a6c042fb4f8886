"""Reports of measurements: one model, written as HTML, JSON and CSV, printed, or compared."""
