"""The worst error of the float32 functions, in units in the last place, over all 2^32 inputs.

The right answer is PyTorch's in float64. Where that is not a normal float32, the result must be as special:
NaN for NaN, infinite for infinite, and within the smallest normal number of one that is below it.
"""

import argparse

import numpy as np
import torch

import opgraph as og

EXACT = {
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Tanh": torch.tanh,
    "Exp": torch.exp,
    "Log": torch.log,
    "Sigmoid": torch.sigmoid,
    "Softplus": lambda x: torch.nn.functional.softplus(x, threshold=700),
    "Erf": torch.erf,
    "Log1p": torch.log1p,
}
CHUNK = 2**16
TINY = float(np.finfo(np.float32).smallest_normal)
EXPONENT_BITS = 0x7FF << 52


def worst_in(name, x):
    got, exact = og.call(name, x), EXACT[name](torch.from_numpy(x).double()).numpy()
    ulp = (exact.view(np.int64) & EXPONENT_BITS).view(np.float64) * 2.0**-23
    error = np.abs(got - exact)
    rounded = exact.astype(np.float32)
    special = ~np.isfinite(rounded) | (np.abs(exact) < TINY)
    error /= ulp
    if special.any():
        alike = (got == rounded) | (np.isnan(got) & np.isnan(rounded)) | (np.abs(got - exact) < TINY)
        error[special] = np.where(alike[special], 0, np.inf)
    at = error.argmax()  # a NaN wins
    return np.nan_to_num(error[at], nan=np.inf, posinf=np.inf), x[at]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXACT))
    parser.add_argument("--every", type=int, default=1, help="try only every nth input")
    args = parser.parse_args()
    torch.set_num_threads(1)
    offsets = np.arange(CHUNK, dtype=np.uint32) * np.uint32(args.every)
    for name in args.names:
        with np.errstate(all="ignore"):
            chunks = ((offsets + np.uint32(start)).view(np.float32) for start in range(0, 2**32, CHUNK * args.every))
            error, x = max(worst_in(name, x) for x in chunks)
        print(f"{name:9} {error:5.2f} ULP at {x!s}", flush=True)


if __name__ == "__main__":
    main()
