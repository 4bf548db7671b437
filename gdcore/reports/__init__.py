"""What happened in a run, and what to change.

diagnosis     Diagnosis and DivergenceError, which users see
verdicts      the status of any run, from how it ended
examination   the status of a run of gradient descent that did not converge
advice        its cause in the user's terms: rates, and columns by name
separation    the columns that leave a loss with no minimum
overfitting   what the validation loss adds
summary/      estimates with their standard errors
"""

from gdcore.reports.diagnosis import Diagnosis, DivergenceError

__all__ = ["Diagnosis", "DivergenceError"]
