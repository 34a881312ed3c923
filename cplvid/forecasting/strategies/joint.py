"""Joint training: the usual upper bound."""

from cplvid.forecasting.strategies.base import Strategy


class Joint(Strategy):
    """Trains once, on all tasks at once, for the stream's total steps. Tasks are drawn equally often."""

    takes_all_tasks = pure = True
