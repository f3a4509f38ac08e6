"""What each product is to become, from the options and the data."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from gate8.calibration.data import DataSet
from gate8.calibration.front_end import CallListener, RecordedCall
from gate8.calibration.held_back import CallLog
from gate8.calibration.reference_run import ReferenceRun
from gate8.errors import Error, warn
from gate8.options import Options
from gate8.precision.search import Evidence, Goal, search
from gate8.precision.self_check import can_spare_rows, self_check
from gate8.precision.trials import Mix, Quantizer, Trials
from gate8.reporting import Measurement


def choose_precisions(
    quantizer: Quantizer, options: Options, data: DataSet, *, for_training: bool = False
) -> tuple[Mix, Measurement]:
    """Observe the data, check what the options ask for, and search if they set a goal.

    `for_training` drops the warnings of a poor result, which training is there to mend.
    """
    log = CallLog(keeps_all=options.min_snr_db is not None)
    asked = _observe(quantizer, options, data, log)
    if not quantizer.tuners():
        return asked, Measurement({}, ("no layer is quantized.",))
    if for_training and options.scheme_given and options.min_snr_db is None:
        return asked, Measurement({}, ("there was nothing to choose.",))
    held_back = log.held_back()
    final = Trials(quantizer)
    trials = Trials(quantizer, held_back.rows) if can_spare_rows(quantizer) else final
    pinned = options.pinned(quantizer.layers())
    fixed_schemes = {name for name, fields in pinned.items() if "scheme" in fields}
    verdict = self_check(quantizer, trials, asked, fixed_schemes, held_back, data)
    is_final = options.min_snr_db is None or not verdict.measurement.snr_db
    if verdict.warning and is_final and not for_training:
        warn(verdict.warning)
    if options.min_snr_db is None or log.all_calls is None:
        return verdict.mix, verdict.measurement

    reference = _reference(quantizer, data, log.all_calls)
    evidence = Evidence(reference, frozenset(held_back.calls), trials, final)
    mix, snr_db = search(evidence, Goal(options.min_snr_db, verdict.mix, pinned, options.strict))
    if mix == verdict.mix:
        return mix, verdict.measurement
    return mix, Measurement(snr_db, (), trials is not final)


def _reference(quantizer: Quantizer, data: DataSet, calls: Iterable[RecordedCall]) -> ReferenceRun:
    """Over all the data. A function runs again, unless it has spent what it draws on."""
    fresh = partial(quantizer.run_on, {})
    if data.function is not None:
        with suppress(StopIteration, Error):
            return ReferenceRun.of_data(fresh, data)
    return ReferenceRun.of_calls(fresh, calls)


def _observe(quantizer: Quantizer, options: Options, data: DataSet, listener: CallListener) -> Mix:
    """Run the data through the float model, and say what the options ask of each layer."""
    has_run = quantizer.observe(data, listener)
    if data.function and quantizer.layers() and not has_run:
        raise Error(
            "the calibration function never ran the model. It must call the model that it is "
            "handed, as in `lambda model: [model(x) for x in inputs]`."
        )
    return options.assign(quantizer.layers())
