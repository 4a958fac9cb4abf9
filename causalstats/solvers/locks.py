"""autograd and cvxpy keep global state, and give wrong values without an error when two threads share it."""

import threading

LOCK = threading.RLock()
"""Held around every use of autograd or cvxpy, and while the number of BLAS threads is changed."""
