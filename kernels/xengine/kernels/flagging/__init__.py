"""Finding outliers in amplitudes ``[time, channel, baseline]``, held in numpy or CuPy arrays.

Everything is elementwise arithmetic on slices, so that one implementation is fast on both. NaN marks
a value that is to be ignored.
"""
