# SplitMix64. Its state is one word, so every subgraph can have a stream of its own.

from libc.stdint cimport uint32_t, uint64_t


cdef inline uint64_t mix(uint64_t x) noexcept nogil:
    """A bijection that spreads every bit."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline uint64_t next_word(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    return mix(state[0])


cdef inline double uniform(uint64_t* state) noexcept nogil:
    """A number in [0, 1)."""
    return <double>(<long long>(next_word(state) >> 11)) * (1.0 / 9007199254740992.0)


cdef inline uint32_t below(uint64_t* state, uint32_t n) noexcept nogil:
    """An integer in [0, n)."""
    return <uint32_t>(uniform(state) * n)
