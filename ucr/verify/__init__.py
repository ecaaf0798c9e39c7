"""`ucr verify`: does ucr load this checkpoint rightly? It needs only the checkpoint."""
