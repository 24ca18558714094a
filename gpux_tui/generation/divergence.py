"""How far a target's next-token distributions are from the reference's."""

import numpy as np

# These are the arrays that `engine.scoring.score` gives, each with a row for every token.
TokenScores = dict[str, np.ndarray]
_MIN_LOG = -80.0  # A float32 holds no probability much smaller than this.
_MAX_LOG_RATIO = 8.0


def _logs(scores: TokenScores, name: str) -> np.ndarray:
    return np.asarray(np.maximum(scores[name], _MIN_LOG, dtype=np.float64))


def token_divergence(actual: TokenScores, expected: TokenScores) -> np.ndarray:
    """Return the KL divergence from the expected distribution at each token.

    It is exact for the likeliest tokens, and for the rest as a whole. How the rest share their
    probability is estimated from a sample of them, without bias.
    """
    expected_logs = _logs(expected, "picked")
    log_ratios = expected_logs - _logs(actual, "picked")
    expected_rest = _logs(expected, "rest")
    rest_log_ratio = expected_rest - _logs(actual, "rest")

    # The first half of the picked tokens are the likeliest, and the second half are the sample.
    half = expected_logs.shape[1] // 2
    of_likeliest = (np.exp(expected_logs[:, :half]) * log_ratios[:, :half]).sum(1)
    within_rest = (rest_log_ratio[:, None] - log_ratios[:, half:]).clip(max=_MAX_LOG_RATIO)
    among_rest = (np.expm1(within_rest) - within_rest).mean(1)
    of_rest = np.exp(expected_rest) * (rest_log_ratio + among_rest)
    return np.asarray(np.maximum(of_likeliest + of_rest, 0))
