"""Fits, and other libraries' results, against test data.

A `Task` is what is asked, the same of everything that is scored. `Answers` are what a fit or a
frame gives for it. A metric is a function of a `Sample`, the answers on some of the test entries,
and `registry` has them all. A `Report` lays them out in rows.
"""
