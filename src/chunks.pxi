# Threads. Rows are cut into chunks by the data's shape, never by the number of threads, and the
# chunks' float64 sums are merged in order. So a result has the same bits for any number of threads.

cdef enum:
    LINE = 64  # bytes in a cache line
    CHUNK_WORK = 1 << 18  # multiply-adds that repay handing a chunk to a thread
    MOST_CHUNKS = 128  # enough to balance a large machine
    CHECK_WORK = 1 << 30  # between looks for Ctrl-C: about a tenth of a second
    WAVE_BYTES = 1 << 22  # sums that may wait to be merged, beyond one set a thread

ctypedef void (*ChunkKernel)(
    const void* job, Py_ssize_t start, Py_ssize_t stop, char* scratch, double* sums
) noexcept nogil
ctypedef void (*Merge)(double* total, const double* part, Py_ssize_t size) noexcept nogil

cdef struct Task:
    ChunkKernel kernel
    const void* job
    Py_ssize_t start, stop


@cython.final
cdef class Buffer:
    """Zeroed memory that starts on a cache line. It is NumPy's, which asks for huge pages when it is large."""

    cdef unsigned char[::1] owned
    cdef char* data

    def __cinit__(self, Py_ssize_t size):
        self.owned = zeros(size + LINE, uint8)
        self.data = <char*>&self.owned[0] + (LINE - <size_t>&self.owned[0] % LINE)


cdef inline Py_ssize_t reserve(Py_ssize_t* used, Py_ssize_t size) noexcept nogil:
    """Take `size` bytes of a thread's scratch memory, and return their offset."""
    cdef Py_ssize_t offset = used[0]
    used[0] += round_up(size, LINE)
    return offset


cdef struct Workload:
    Py_ssize_t rows, tile_rows
    Py_ssize_t fewest_rows  # in a chunk, so that merging its sums costs little beside finding them
    double row_work  # in multiply-adds


cdef Py_ssize_t rows_per_chunk(Workload load) noexcept nogil:
    """Whole tiles, in a number of chunks that is a power of two and so shares out evenly."""
    cdef Py_ssize_t chunks = 1
    while chunks < MOST_CHUNKS and load.rows * load.row_work >= 2 * chunks * CHUNK_WORK:
        if load.rows < 2 * chunks * load.fewest_rows // (8 if chunks == 1 else 1):  # two threads repay more
            break
        chunks *= 2
    return round_up(max(ceil_div(load.rows, chunks), 1), load.tile_rows)


cdef void add_sums(double* total, const double* part, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        total[i] += part[i]


@cython.final
cdef class Crew:
    """The threads of one job, with their scratch memory and the sums that they fill."""

    cdef Py_ssize_t chunk_rows, chunks_per_check, scratch_bytes, size, stride, slots
    cdef int threads
    cdef Merge merge
    cdef Buffer scratch, sums
    cdef double* total

    @staticmethod
    cdef Crew hire(Workload load, Py_ssize_t scratch_bytes, Py_ssize_t size, int threads):
        cdef Crew self = Crew.__new__(Crew)
        self.chunk_rows, self.scratch_bytes, self.size = rows_per_chunk(load), scratch_bytes, size
        cdef Py_ssize_t chunks = max(ceil_div(load.rows, self.chunk_rows), 1)
        self.chunks_per_check = max(<Py_ssize_t>(CHECK_WORK / (self.chunk_rows * load.row_work + 1)), 1)
        self.stride = round_up(max(size, 1), LINE // sizeof(double))
        self.threads = <int>max(min(threads, chunks), 1)
        self.slots = 1
        if self.threads > 1:
            self.slots = min(max(WAVE_BYTES // (8 * self.stride * self.threads), 1), self.chunks_per_check)
            self.slots = min(self.slots * self.threads, chunks)
        self.merge = add_sums
        self.scratch = Buffer(self.threads * scratch_bytes)
        self.sums = Buffer((self.slots + 1) * self.stride * sizeof(double))
        self.total = <double*>self.sums.data
        return self

    cdef int run(self, ChunkKernel kernel, const void* job, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Run `kernel` on the rows from `start` to `stop`, and leave the merged sums in `total`."""
        cdef Py_ssize_t chunks = ceil_div(stop - start, self.chunk_rows), first = 0, checked = 0, wave, slot
        cdef Task task = Task(kernel, job, start, stop)
        memset(self.total, 0, self.size * sizeof(double))
        if chunks == 1:
            kernel(job, start, stop, self.scratch.data, self.total)
            return 0
        while first < chunks:
            if first - checked >= self.chunks_per_check:
                checked = first
                with gil:
                    PyErr_CheckSignals()
            wave = min(self.slots, chunks - first)
            if self.threads == 1:
                self.run_chunk(&task, first, 0, 0)
            else:
                self.run_wave(&task, first, wave)
            for slot in range(wave):
                self.merge(self.total, self.total + (slot + 1) * self.stride, self.size)
            first += wave
        return 0

    cdef void run_wave(self, const Task* task, Py_ssize_t first, Py_ssize_t wave) noexcept nogil:
        cdef Py_ssize_t slot
        if wave <= self.threads:  # a thread keeps its share from step to step, and so its cache
            for slot in prange(wave, num_threads=self.threads, schedule="static", chunksize=1):
                self.run_chunk(task, first + slot, threadid(), slot)
        else:
            for slot in prange(wave, num_threads=self.threads, schedule="dynamic"):
                self.run_chunk(task, first + slot, threadid(), slot)

    cdef void run_chunk(self, const Task* task, Py_ssize_t chunk, int thread, Py_ssize_t slot) noexcept nogil:
        cdef double* sums = self.total + (slot + 1) * self.stride
        cdef Py_ssize_t start = task.start + chunk * self.chunk_rows
        cdef char* scratch = self.scratch.data + thread * self.scratch_bytes
        memset(sums, 0, self.size * sizeof(double))
        task.kernel(task.job, start, min(start + self.chunk_rows, task.stop), scratch, sums)
