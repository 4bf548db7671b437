"""The scalers and PCA."""

from gdcore.transformers.pca import PCA
from gdcore.transformers.scalers import MinMaxScaler, StandardScaler

__all__ = ["PCA", "MinMaxScaler", "StandardScaler"]
