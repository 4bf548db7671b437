# The kernels, written once. Each instruction set and precision includes this file.
#
# Memoryviews come in through Rows and Pass, which check every shape and index once. Below them,
# functions take pointers, hold no GIL and allocate nothing. A pass cuts the rows into chunks, for
# threads, and a chunk into tiles, for the cache. For each tile:
#
#     scores    = tile @ W.T + b        products.pxi, sparse.pxi
#     residuals = dloss / dscores       losses.pxi
#     gradient += residuals.T @ tile    products.pxi, sparse.pxi
#
# Scores and residuals are stored output by output, so that the loss runs across rows, a vector at a time.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from numpy import uint8, zeros

include "vector.pxi"
include "hashing.pxi"
include "chunks.pxi"
include "rows.pxi"
include "lookahead.pxi"
include "transpose.pxi"
include "products.pxi"
include "tiles.pxi"
include "sparse.pxi"
include "losses.pxi"
include "plan.pxi"
include "gradient.pxi"
include "descent.pxi"
include "prediction.pxi"
include "passes.pxi"
include "gram.pxi"
include "moments.pxi"
include "rescale.pxi"
include "elementwise.pxi"
