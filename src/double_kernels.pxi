# The kernels that compute in float64 whatever the rows are, and so are left out of the float32 builds.

include "matrices/moments.pxi"
include "matrices/present_moments.pxi"
include "matrices/level_gram.pxi"
include "updates/vectors.pxi"
include "updates/jacobi.pxi"
include "updates/coupling.pxi"
include "updates/lazy.pxi"
include "passes/lazy_descent.pxi"
include "passes/sharpness.pxi"
include "lasso/penalty.pxi"
include "lasso/active_set.pxi"
include "lasso/coordinate_descent.pxi"
