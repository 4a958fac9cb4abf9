"""Optimisers that know nothing of the models."""
