"""`ucr inspect`: an HTML page that shows what a model attended to for each token that it wrote."""
