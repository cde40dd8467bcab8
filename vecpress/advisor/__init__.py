"""Which codec to choose: trials on a source, and the report of them."""

from vecpress.advisor.advice import COLUMNS, COMPARISON_COLUMNS, Advice, Option
from vecpress.advisor.advising import advise

__all__ = ["COLUMNS", "COMPARISON_COLUMNS", "Advice", "Option", "advise"]
