"""What every sampler is asked for on the calibration cases, and the clock that it is held to."""

import time

ESS = 500
EVIDENCE_LIMIT = 0.1
MEAN_LIMIT = 0.15  # In posterior standard deviations


class Stopwatch:
    """Adds up the CPU time spent inside the functions that it wraps."""

    def __init__(self):
        self.seconds = 0.0

    def timing(self, function):
        def timed(argument):
            began = time.process_time()
            value = function(argument)
            self.seconds += time.process_time() - began
            return value

        return timed
