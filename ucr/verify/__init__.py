"""Checks that users run: `ucr verify` of a checkpoint's loading, and `ucr.check_rule` of their own rule."""
