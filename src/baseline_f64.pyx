ctypedef double real

include "kernels.pxi"
include "double_kernels.pxi"
