"""The code that generates the reference pages and builds the manual as a site."""
