"""What happened in a run, and what to change.

report     Diagnosis and DivergenceError, which users see
verdicts   which status a run gets
advice     the cause in the user's terms: rates, and columns by name
"""

from gdcore.diagnosis.report import Diagnosis, DivergenceError
from gdcore.diagnosis.verdicts import diagnose

__all__ = ["Diagnosis", "DivergenceError", "diagnose"]
