"""The sizes and cost estimates by which methods are chosen. They change the time of a fit, never what it certifies.

Read them as `thresholds.NAME` at the point of use, so that a test can lower them and reach a large path on small data.
Compiled code must be given them as arguments.
"""

# Threads and memory

THREAD_START_WORK = 20  # Tenths of a millisecond. Threads take about half as long to start and to end.
SMALL_ALLOCATION = 2**24  # So few bytes are always granted, since asking the system would take longer than using them.


# Kernel values. An entry's cost is its time in float32, in units of one feature of a dense product.

OUTER_COST = 16  # The kernel's outer function and the sum cost as much as this many features.
COSTLY_ENTRY = 200  # Past this cost, computing an entry takes several times as long as copying one.
CACHED_ENTRY = 100  # Below this cost, computing an entry again is as fast as reading it from memory.
SHORT_CACHED_ROW = 2048  # A row of K with so few entries is cached whole, even if only some are asked for.
SPARSE_DENSITY = 0.3  # Rows are stored as sparse below it, since a stored entry costs three times a dense one.
THREAD_WORK = 2**23  # Entries x cost, about 0.1 ms. Less work does not repay waking a thread.
THREAD_READS = 2**18  # The same, for entries that are read from memory.
SERIAL_BLOCK_WORK = 2**26  # Entries x cost. A smaller block gains more from staying in one core's cache.
SKIPPING_ROWS, SKIPPING_TARGETS = 3000, 2000  # With fewer, the k-d tree's boxes are too large to skip many entries.
SKIPPING_FEATURES = 128  # In more dimensions, a box says little about distances.
SKIPPING_SHARE = 0.6  # Skipping repays its tree if so many of a sample's entries are negligible.


# The kernel solver. Times are nanoseconds on a typical core. No choice reads a clock, so that fits repeat.

TINY_ROWS = 256  # With so few, float64 throughout and solving far past the tolerance cost next to nothing.
WORKING_SET = 1024  # A larger one saves few rounds, and its block of K leaves the second-level cache.
WHOLE_VARIABLES = 2048  # So few variables are best solved as one working set, if their block is cheap.
WHOLE_WORK = 2**25  # That block is cheap up to so many entries x cost.
BUSY_WHOLE_VARIABLES = 3000  # These are best solved as one too, once a third of them are support vectors.
SHRINKING_SHARE = 0.7  # Packing the active rows again pays only if at most this share of them stays active.
NEIGHBOUR_SWEEPS = 4  # Ordinary working sets first cover the support vectors so often, which may be enough.
NEIGHBOUR_FAVOUR = 3  # A round of neighbours is worth so many times its own gain, as it also spares later rounds.
LEVELLED_VARIABLES = 700  # A Newton step on more free variables takes longer than the SMO steps that it saves.
SECOND_ORDER_VARIABLES = 2000  # One interior-point step on a block of this size and full rank takes about 0.2 s.
WIDEST_FACTOR = 1500  # With more columns, a factor of all of K makes those steps no cheaper than a block does.
PROBE_ROWS, PROBE_TIME = 700, 4e7  # A stall this long repays, a few times over, finding the rank of so many rows.
NEWTON_WORK = 3e10  # Operations, about a second. It bounds the Newton steps that end a second-order round.


def smo_time(steps: int, size: int) -> float:
    """The time of these steps on a working set of this size, with the Python around them."""
    return 5e4 + steps * (50 + size / 5)


def levelling_steps(free: int, size: int) -> int:
    """How many SMO steps on a working set of this size take as long as a Newton step on its free variables."""
    return int((2e5 + free**3 / 15) / (50 + size / 5))


def second_order_time(variables: int, columns: int, stored: float) -> float:
    """The time of a typical 30 interior-point steps, on a factor of K that stores so many entries in a row."""
    per_row = 60 + 2 * stored + stored**2 / (2 if stored < columns else 50)
    return 30 * (1e5 + variables * per_row + columns**3 / 100)


# Small problems in bulk

BATCH_ROWS = 1400  # On a larger problem, SMO on the whole of K leaves the cache and uses few of its rows.
BATCH_CLASS_WORK = 1e8  # A class's rows² x cost. Past it, computing only the support vectors' rows is faster.
BATCH_PAIRS = 10  # Fewer tiny pairs go to the outer loop, which solves them far past the tolerance.
NARROWEST_BAND, WIDEST_BAND = 256, 600  # Rows enough to be worth a call, and few enough for the second-level cache.
PARALLEL_BATCH_WORK = 2**18  # Rows x cost, over all pairs. With less, threads do not repay their start.
PARALLEL_TASK_WORK = 2**22  # The same for a mean task's rows² x cost, in the outer loop.


# Linear models. A matrix's side is its number of features, or of free dual variables.

TINY_DESIGN = 2**14  # With so few values in X, solving far past the tolerance costs next to nothing.
PARALLEL_DESIGN = 2**16  # With fewer values in X, solving the classes side by side does not repay the threads.
PASS_VALUES = 2**21  # A pass over X goes in pieces of so many values: about a millisecond for one thread.
TILE_VALUES = 2**18  # A tile of X with so many values, copied for BLAS, stays in the second-level cache.
CALL_WORK = 5e9  # One call to LAPACK makes about so many operations: a tenth of a second, so Ctrl-C is soon seen.
BLOCK_SIDE = 512  # A large matrix is computed in blocks of this side, on which BLAS already has its full speed.
SPARSE_GRAM_DENSITY = 0.2  # Above it, BLAS on dense tiles multiplies sparse rows faster than a loop over their entries.
ENTRIES_PER_COLUMN = 4  # With fewer entries for each column of sparse X, dropping the empty columns repays the work.
DESCENT_FEATURES = 300  # Sparse rows with more features are nearly orthogonal, so coordinate descent is tried first.
DENSE_FACTOR_SIDE, SPARSE_FACTOR_SIDE = 1200, 300  # Up to these sides, a factor is faster than conjugate gradients.
CHOSEN_FACTOR_SIDE = 2000  # Up to this side, the system that the user chose by `dual` is factored.
CONJUGATE_ITERATIONS = 150  # If so many do not converge, the system is ill-conditioned and a factor is faster.
LARGEST_FACTOR_SIDE = 5000  # A larger factor takes too much time and memory even then.
LONG_ROW = 100  # From so many entries in a row, the features' matrix takes most of a step, and shortcuts pay.
MOST_GRAM_WORK = 2e11  # Past so many operations, a sample of the rows makes that matrix, as a preconditioner.
ROUGH_GRAM_WORK = 1e9  # Past these, a sample serves as the matrix itself while the free rows still change wholesale.
ROUGH_ROWS = 3  # That sample has so many rows for each feature, which gives about as good a step as all the rows.
SLOW_STEPS = 30  # Looking for wild rows costs a pass over X, so only a fit that takes so many steps does it.
STUCK_STEPS = 8  # It does so after this many if its gap still exceeds its objective, as it does with wild rows.
LASSO_FEATURES = 2000  # An L1 step works on at most so many features, since it holds their square matrix.
LASSO_WORK = 1e8  # After so many operations on one quadratic model, a fresh model is a better use of the time.


# Prediction

# So many scores of a batch stay in the second-level cache.
SCORES_IN_CACHE = 2**17
# With a larger bound on float32's error in a score, too many rows would need scoring again in float64.
USEFUL_FLOAT32_ERROR = 0.4


# Searches and calibration

# Once so many rows have held-out scores, and so many of each class, more folds hardly change a sigmoid.
CALIBRATION_ROWS, CALIBRATION_CLASS = 2000, 250
# From so many rows, a score on one fold is steady enough to drop the hopeless cells of a search.
RACING_ROWS = 2000
# A search holds this many held-out scores at once.
SCORES_AT_ONCE = 2**22


# Clusters and GPUs

SPLIT_ROWS = 20_000  # With fewer rows, a product takes less time than a round trip to the workers.
BATCHES_PER_THREAD = 4  # More batches would even the workers' load further, but each lays the rows out again.
DEVICE_CACHED_FEATURES = 64  # With fewer, a GPU computes an entry again about as fast as it reads one.
