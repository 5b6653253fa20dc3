"""Whether two runtimes gave the same results."""

import numpy as np

# Of 1 + |value|, as the data is of about that size. It allows another order of adding, and ONNX
# Runtime's approximate functions. Shapes, dtypes, integers, NaN and infinities must be the same.
_TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-9}


def difference(found, expected):
    """In words, the first difference between two arrays or lists of them, or None."""
    if isinstance(expected, list) or isinstance(found, list):
        if not (isinstance(found, list) and isinstance(expected, list)):
            return "a sequence and a tensor"
        if len(found) != len(expected):
            return f"{len(found)} values, not {len(expected)}"
        return next(filter(None, map(difference, found, expected)), None)
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
    wrong = np.argwhere(~agreement(found, expected))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        return f"{found[at]}, not {expected[at]}, at {at}; {len(wrong)} of {found.size} differ"
    return None


def agreement(found, expected):
    """For each element, whether it is as expected."""
    if (tolerance := _TOLERANCES.get(found.dtype.name)) is None:
        return np.asarray(found == expected)
    wide = found.astype("float64"), expected.astype("float64")
    return np.asarray(np.isclose(*wide, rtol=tolerance, atol=tolerance, equal_nan=True))
