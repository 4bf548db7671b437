# Random bits that depend on a position alone, so that draws are repeatable and need no state.

cdef inline uint64_t bits_at(uint64_t position) noexcept nogil:
    """Two rounds of multiply and fold. The high bits are the best mixed."""
    cdef uint64_t bits = position * <uint64_t>0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 32)) * <uint64_t>0xD6E8FEB86659FD93ULL
    return (bits ^ (bits >> 32)) * <uint64_t>0xD6E8FEB86659FD93ULL
