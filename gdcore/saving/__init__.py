"""Saved models: one ``.npz`` of arrays and JSON. Loading runs no code from the file.

archive      the file: written atomically, and read within limits
values       Python values as JSON that refers to arrays
estimators   what each estimator stores, and the checks on what comes back
migrations   earlier versions of that
"""

from gdcore.saving.archive import load, save

__all__ = ["load", "save"]
