"""The estimators that CoCo is compared with."""
