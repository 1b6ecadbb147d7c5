"""The failures that rinr expects. Any other exception is a bug and propagates."""

ATTEMPTS = 3  # at whatever meets a Fault


class RinrError(Exception):
    """A failure whose message is all that the user needs."""


class BadInput(RinrError):
    """The user's file or setting is wrong. The message names the place and the remedy."""


class Fault(RinrError):
    """Something other than the policy broke, so the trial is retried and then left ungraded."""


class BudgetSpent(RinrError):
    """The next batch of rollouts does not fit the run's budget."""
