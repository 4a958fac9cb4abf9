"""CoCo with a linear predictor: which terms the environments refute, and the effects of the others."""
