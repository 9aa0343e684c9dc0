"""A request's times and context, in the form that they had in the fit's training data."""

import dataclasses
import re
from typing import cast

import numpy as np
import pandas as pd

from probrec.data import Interactions, columns_of
from probrec.data.cleaning import DIGIT_DATE, require_same_unit, seconds
from probrec.data.spellings import Spellings
from probrec.serving.fitted import Fitted, cached


def conformed(fit: Fitted, entries: Interactions) -> Interactions:
    """The entries with their times, and the context that the model reads, in that form."""
    time, context = conformed_times(fit, entries.time), entries.context
    if context is not None:
        read = [name for name in fit.columns_read if name in context]
        for name, raw in columns_of(entries, read).items():
            if (values := conformed_values(fit, name, raw)) is not raw:
                context = context.copy()
                context[name] = values
    if time is entries.time and context is entries.context:
        return entries
    return dataclasses.replace(entries, time=time, context=context)


def conformed_times(fit: Fitted, time: np.ndarray | None) -> np.ndarray | None:
    """Times in that form. If the model reads them, any in another unit are refused."""
    if time is None or fit.data.time is None:
        return time
    if (digits := _date_digits(fit)) and not _are_digit_dates(time):
        dates = pd.Series(pd.to_datetime(seconds(time, len(time)), unit="s"))
        time = dates.dt.strftime("%Y%m%d%H%M%S"[: digits - 2]).astype(float).to_numpy()
    if "time" in fit.columns_read:
        require_same_unit(fit.data.time, time)
    return time


def conformed_values(fit: Fitted, column: str, raw: np.ndarray) -> np.ndarray:
    """The values of one of the training data's context columns, in that form."""
    return _spellings(fit, column)(raw)


@cached
def _spellings(fit: Fitted, column: str) -> Spellings:
    return Spellings(columns_of(fit.data, [column])[column], column)


@cached
def _date_digits(fit: Fitted) -> int:
    """The length of training times that are numbers like 20220430, as in older files; else 0."""
    time = cast(np.ndarray, fit.data.time)
    return len(f"{np.nanmax(time):.0f}") if _are_digit_dates(time) else 0


def _are_digit_dates(time: np.ndarray) -> bool:
    ends = pd.Series(time).agg(["min", "max"])
    return time.dtype.kind != "M" and all(re.fullmatch(DIGIT_DATE, f"{end:.0f}") for end in ends)
