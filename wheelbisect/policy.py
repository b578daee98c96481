"""Every threshold and level by which the search decides, each with its reason."""

from dataclasses import dataclass

MEBIBYTE = 2**20


@dataclass(frozen=True)
class Policy:
    # What counts as a change.
    threshold: float = 0.05  # for steady and wall; this is --threshold
    other_threshold: float = 0.25  # start-up and memory vary more, and are paid less often
    least_call_seconds: float = 5e-8  # less is lost in the loop that makes the calls
    least_start_seconds: float = 0.005  # a page fault or a file lookup takes about this long
    least_import_seconds: float = 0.002  # an import is timed with less around it
    least_bytes: int = 16 * MEBIBYTE  # allocators take memory in steps of several MiB
    memory_noise: int = MEBIBYTE  # by which two runs of one job differ

    # Intervals.
    tail: float = 0.005  # on each side of a 99% interval
    # An interval is looked at after every round. Dividing its tail by this times the root of the
    # rounds so far keeps the chance that it ever misses within `tail`, as the tests show.
    looks: float = 6
    noise_floor: float = 0.01  # equal releases differ by this much in ways that rounds do not show
    first_guess: float = 0.05  # at the noise of a steady ratio, until rounds show it
    rounds_a_trim: int = 7  # of so many, the highest and lowest are set aside as disturbed
    far: float = 2  # thresholds from the reference, beyond which a cell does other work
    # Degrees of freedom that other samples may lend to a noise which need not be the same.
    borrowed_degrees: int = 4
    table_degrees: int = 5  # with fewer, an interval is over ten standard errors wide
    most_rounds: int = 100  # for one figure; what is open then lies too close to the threshold

    # Candidates.
    suspicion: float = 3.5  # standard errors, which chance seldom gives among hundreds of figures
    plain: float = 7  # standard errors, from which one round is enough to go on
    span_rounds: int = 6  # for each release of a drift, which noise could pass for a step
    step_share: float = 2 / 3  # of a change, which one gap must hold to be taken for all of it
    most_middles: int = 3  # cheap releases that one round of bisection tries together
    middle_seconds: float = 10  # that they may cost
    window_share: int = 4  # a bad window of a quarter of the range always holds a probe
    tries_for_a_figure: int = 3  # one fills the caches, and then there are a cold and a warm round
    enough_dead_cells: int = 5  # if so many fail and none runs, the job itself is broken

    # Confirmation.
    false_finding_rate: float = 0.002  # for a whole run; its k-th try gets 1 / (k (k + 1)) of it
    fewest_rounds: int = 3  # so that two disturbed processes make no finding
    # For a candidate that is not plain. A few rounds can all catch one side in a slow mode.
    extra_rounds: int = 2
    small_change_rounds: int = 20  # a change below the threshold moves no pin, so it gets few

    # The calls of a calls file.
    call_factor: float = 2  # by which one call must be slower, or more wrong, to move the pin
    screened_share: float = 0.8  # of the threshold, from which a look sends a call to fresh rounds
    least_kernel_seconds: float = 1e-6  # less is lost in the gap between two launches
    least_plan_seconds: float = 0.25  # first calls made side by side scatter by this much
    most_first_calls: int = 2  # that are followed, since each takes cold rounds of its own
    spot_calls: int = 128  # that stand for a file's total, once every call has had a look
    call_rounds: int = 8  # what is open then is too noisy, or too close to the threshold

    # Blame.
    remainder: float = 0.25  # of a step, which may stay unexplained when a library takes the blame
    largest_set: int = 5  # of packages; or a mix that only looks bad would have all found needed
    most_parted: int = 4  # packages that move together, and are still tried apart

    # Failures.
    false_failure_rate: float = 0.005  # of a false boundary; the k-th try gets 1 / k of it
    luck: float = 0.1  # the risk that bisection takes with a passing cell; confirmation undoes it
    rarest_failure: int = 50  # passes for each failure, past which placing it would take hours
    most_runs: int = 200  # of each side, to confirm a failure
    passes_for_clean: int = 30  # which a failure in one run of ten survives 4 times in 100
    untimed_pass_seconds: float = 120  # the limit for those, where passing is all that is asked
    timed_pass_seconds: float = 10  # and for a command that is timed too
    most_alike: int = 3  # tests that fail in one way and are followed; one fault can fail them all
    values_to_know: int = 8  # of the baseline; with fewer, a random value could look steady

    # The releases between the probes. Their builds count too.
    cheap_seconds: float = 60  # to look for a bad window
    pin_seconds: float = 30  # only to widen the pin, once there is an answer

    most_gaps: int = 6  # releases that did not run, which a pin names before it is narrowed instead

    # Trials of a reproducer or a workaround, which nobody waits long for.
    trial_rounds: int = 30
    trial_seconds: float = 90
