"""What models and transformers share: they learn a table's columns, and match later tables to them."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gdcore.encoding.columns import Columns


class TableEstimator(BaseEstimator):
    _learnt_columns: Columns

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    @property
    def _columns(self) -> Columns:
        self._check_fitted()
        return self._learnt_columns

    @property
    def n_features_in_(self) -> int:
        """The number of columns at `fit`."""
        return self._columns.count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they had any."""
        if self._columns.names is None:
            raise AttributeError("The columns at fit had no names.")
        return np.array(self._columns.names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "_learnt_columns" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
