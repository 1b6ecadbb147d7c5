"""Evidence from paired scores. The independent unit is always a source group."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

# Averaging over fixed stakes needs no tuning, and stays within a constant factor of the best of them.
STAKES = (0.15, 0.3, 0.5, 0.7, 0.9)


class Bet:
    """An anytime-valid test that differences in [-1, 1] have a mean above zero.

    Wealth starts at 1 and is staked on each difference. If the mean is at most zero, the chance that wealth ever
    reaches 1/alpha is at most alpha (Ville's inequality), so it may be looked at after every pair.
    """

    def __init__(self) -> None:
        self._log_wealths = [0.0] * len(STAKES)

    def observe(self, difference: float) -> None:
        self._log_wealths = [w + math.log1p(s * difference) for w, s in zip(self._log_wealths, STAKES, strict=True)]

    @property
    def wealth(self) -> float:
        return fmean(math.exp(min(log_wealth, 700)) for log_wealth in self._log_wealths)

    def wins(self, alpha: float) -> bool:
        return self.wealth >= 1 / alpha


def pairs_needed(differences: Sequence[float], alpha: float) -> int | None:
    """About how many pairs like these would win the bet; None if no number would."""
    growth = max(fmean(math.log1p(stake * d) for d in differences) for stake in STAKES)
    return math.ceil(math.log(len(STAKES) / alpha) / growth) if growth > 0 else None


def sign_flip_p_value(net_gains: Sequence[float]) -> float:
    """The exact two-sided p-value for each group's net gain, in hundredths. On groups of one it is McNemar's."""
    import numpy

    gains = [gain for net in net_gains if (gain := round(100 * net))]
    unit = math.gcd(*gains) or 1
    chances = numpy.ones(1)  # of each sum of the sizes that get a plus
    for size in (abs(gain) // unit for gain in gains):
        chances = (numpy.pad(chances, (0, size)) + numpy.pad(chances, (size, 0))) / 2
    totals = 2 * numpy.arange(len(chances)) - (len(chances) - 1)
    return min(1.0, float(chances[abs(totals) >= abs(sum(gains)) // unit].sum()))


def share_interval(groups: Sequence[Sequence[float]], level: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for the share of passes, widened as far as outcomes within a group agree."""
    tasks = sum(map(len, groups))
    share = sum(map(sum, groups)) / tasks
    variance = sum((sum(group) - share * len(group)) ** 2 for group in groups) / tasks**2
    n = min(tasks, share * (1 - share) / variance) if variance > 0 else len(groups)
    z = NormalDist().inv_cdf((1 + level) / 2)
    centre = (share + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return max(0.0, centre - half), min(1.0, centre + half)
