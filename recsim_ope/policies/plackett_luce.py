"""The Plackett-Luce distribution over rankings (Luce 1959; Plackett 1975)."""

import dataclasses
import functools

import numpy as np
import scipy.special

_WIDEST_GAP = 16.0  # Between neighbouring logits. A wider one changes no chance by 1e-6.
_NEVER = 1e3  # A gap in logits whose odds are 0 in float64.
_EARLIEST = 6.0  # In log time. The integrands fall at least as its square.
_VALUES_AT_ONCE = 100_000  # Few enough to stay in the processor's cache.


@dataclasses.dataclass(frozen=True)
class PlackettLuce:
    """Each place takes a softmax draw from the candidates that are left.

    At a temperature of 0 that is a sort, with ties in random order.

    >>> policy = PlackettLuce(np.log([[0.5, 0.3, 0.2]]), temperature=1)
    >>> policy.marginals(items=1, places=3).round(3).tolist()
    [[[0.5, 0.339, 0.161]]]

    Attributes:
      scores: [requests, candidates], with -inf for padding.
    """

    scores: np.ndarray
    temperature: float

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.scores, 1)

    @functools.cached_property
    def _gaps(self) -> np.ndarray:
        """[requests, candidates] how far each logit, in falling order, is below the one before."""
        ordered = np.take_along_axis(self.scores, self._order, 1)
        ordered = np.where(ordered > -np.inf, ordered, np.nan)
        gaps = np.nan_to_num(-np.diff(ordered, prepend=ordered[:, :1]))
        return (
            (gaps / self.temperature).clip(max=_NEVER) if self.temperature else _NEVER * (gaps > 0)
        )

    def _logits(self, widest_gap: float) -> np.ndarray:
        logits = np.empty(self.scores.shape)
        np.put_along_axis(logits, self._order, -self._gaps.clip(max=widest_gap).cumsum(1), 1)
        return np.where(self.scores > -np.inf, logits, -np.inf)

    @functools.cached_property
    def logits(self) -> np.ndarray:
        """Finite but for the padding, at any temperature."""
        return self._logits(_NEVER)

    def sample(self, gumbel: np.ndarray, places: int) -> np.ndarray:
        """[..., requests, places] from Gumbel noise of shape [..., requests, candidates]."""
        return np.argsort(-(self.logits + gumbel), -1)[..., :places]

    def is_certain(self, places: int) -> bool:
        """Whether every draw would fill those places alike."""
        is_real = np.take_along_axis(self.scores, self._order[:, 1 : places + 1], 1) > -np.inf
        return not (is_real & (self._gaps[:, 1 : places + 1] < _NEVER)).any()

    def conditionals(self, places: int) -> np.ndarray:
        """[requests, places] the chance of candidate k at place k, after those before it."""
        left = np.logaddexp.accumulate(self.logits[:, ::-1], 1)[:, ::-1][:, :places]
        return np.exp(self.logits[:, :places] - np.where(left > -np.inf, left, 0))

    def marginals(self, items: int, places: int) -> np.ndarray:
        """[requests, items, places] the chance of each of the first candidates at each place."""
        if not self.temperature or not self._gaps.any():
            return self._marginals_of_a_sort(items, places)
        first = scipy.special.softmax(self.logits, 1)[:, :items, None]
        if places == 1:
            return first
        logits, later = self._logits(_WIDEST_GAP), np.empty((len(first), items, places))
        step = max(_VALUES_AT_ONCE // (40 * places), 1)
        for start in range(0, len(logits), step):
            later[start : start + step] = _integrated(logits[start : start + step], items, places)
        return np.concatenate([first, later[..., 1:]], 2)

    def _marginals_of_a_sort(self, items: int, places: int) -> np.ndarray:
        """Items with one score share the places after those that beat them."""
        own, others = self.scores[:, :items, None], self.scores[:, None]
        ahead, tied = (others > own).sum(2, keepdims=True), (others == own).sum(2, keepdims=True)
        place = np.arange(places)
        return ((ahead <= place) & (place < ahead + tied) & (own > -np.inf)) / tied


def _integrated(logits: np.ndarray, items: int, places: int) -> np.ndarray:
    """The marginals after the first place, with no enumeration.

    A draw is a race in which candidate j arrives at an exponential time of rate exp(logit_j). So

        P(i at place k) = integral of density_i(t) P(exactly k of the others arrive before t) dt

    In log time the integrand is smooth and dies at both ends, where the trapezoid rule converges
    geometrically.
    """
    rates = np.exp(logits.clip(-700))
    ordered = -np.sort(-np.where(logits > -np.inf, rates, 0), 1)
    last = np.minimum(places, (logits > -np.inf).sum(1)) - 1
    stragglers = (ordered * (np.arange(ordered.shape[1]) >= last[:, None])).sum(1)
    start, end = -np.log(ordered.sum(1)) - _EARLIEST, np.log((2 * places + 14) / stragglers)
    # The k-th arrival's log time has a spread of about 1 / sqrt(k).
    nodes = int(np.ceil((end - start).max() / min(0.5, 1.1 / np.sqrt(places))))
    log_times = np.linspace(start, end, nodes + 1)
    # [candidates, nodes, requests]
    hazards = np.exp((logits.T[:, None] + log_times).clip(max=10).astype(np.float32))
    arrived = -np.expm1(-hazards)
    none_yet = np.zeros((places, *log_times.shape), np.float32)
    none_yet[0] = 1
    others = _each_left_out(_counted(none_yet, arrived[items:]), arrived[:items])
    densities = hazards[:items] * np.exp(-hazards[:items])
    sums = [np.einsum("knr,nr->rk", *pair) for pair in zip(others, densities, strict=True)]
    return np.stack(sums, 1) * ((end - start) / nodes)[:, None, None]


def _counted(counts: np.ndarray, arrived: np.ndarray) -> np.ndarray:
    """The chance of each number of arrivals, once more candidates have joined the race."""
    counts, moved = counts.copy(), np.empty_like(counts)
    for chance in arrived:
        np.multiply(counts, chance, out=moved)
        counts -= moved
        counts[1:] += moved[:-1]
    return counts


def _each_left_out(counts: np.ndarray, arrived: np.ndarray) -> list[np.ndarray]:
    """For each candidate, `counts` with all the others. Halving shares most of the work."""
    if len(arrived) == 1:
        return [counts]
    first, second = np.array_split(arrived, 2)
    return [
        *_each_left_out(_counted(counts, second), first),
        *_each_left_out(_counted(counts, first), second),
    ]
