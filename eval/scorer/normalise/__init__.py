"""The forms in which text, formulas and tables are compared."""
