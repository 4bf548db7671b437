from gdcore._native.baseline_f64 import *  # noqa: F403
