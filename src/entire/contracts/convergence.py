"""How the variance factor slows training."""

from entire.core.arrays import positive_number, positive_numbers
from entire.core.errors import InputError


def convergence_bound(
    *,
    variance_factor: float,
    clients: int,
    rounds: int,
    learning_rate: float,
    smoothness: float,
    initial_gap: float,
    gradient_variance: float,
    heterogeneity: float,
) -> float:
    """An upper bound on the mean of E‖∇f‖² over the rounds (after Lu et al. 2025, Theorem 1).

        2·(f(x₀) − f*) / (η·T) + β·η·(2·(V − 1)·ε² + V·σ²) / N

    It holds for one local SGD step, clients of equal size, the `independent` schedule and the
    `unbiased` aggregator. `smoothness` is β, `initial_gap` is f(x₀) − f*, `gradient_variance` is σ²,
    and `heterogeneity` is ε², a bound on ‖∇f_n − ∇f‖². The rate must be at most
    1 / (β·(1 + 2·(V − 1) / N)).
    """
    sizes = {"clients": clients, "rounds": rounds, "learning_rate": learning_rate, "smoothness": smoothness}
    for name, size in sizes.items():
        positive_number(name, size)
    gaps = {
        "initial_gap": initial_gap,
        "gradient_variance": gradient_variance,
        "heterogeneity": heterogeneity,
    }
    for name, gap in gaps.items():
        positive_numbers(name, [gap], zero_allowed=True)
    if positive_number("variance_factor", variance_factor) < 1 - 1e-12:
        raise InputError(f"variance_factor is {variance_factor:g}. The mean of 1/q is at least 1.")
    largest_rate = 1 / (smoothness * (1 + 2 * (variance_factor - 1) / clients))
    if learning_rate > largest_rate:
        raise InputError(f"learning_rate is {learning_rate:g}, but the bound holds only up to {largest_rate:g}.")
    noise = 2 * (variance_factor - 1) * heterogeneity + variance_factor * gradient_variance
    return 2 * initial_gap / (learning_rate * rounds) + smoothness * learning_rate * noise / clients
