"""`check_model`: does a model keep the promises that solvers and results rely on?"""

from probrec.testing.checking import check_model

__all__ = ["check_model"]
