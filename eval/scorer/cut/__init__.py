"""Cut a prediction into elements, and multi-line formulas into rows."""
