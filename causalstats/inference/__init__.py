"""Covariances, tests and resampling, for any model."""
