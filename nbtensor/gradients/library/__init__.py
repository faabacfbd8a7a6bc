"""Functions that have definitions for the tape alone. Outside `grad`, their own libraries run them."""

from nbtensor.gradients.library import distributions, linear_algebra, scattering, special
from nbtensor.gradients.library.entries import call_of

__all__ = ["call_of"]

MODULES = distributions, linear_algebra, scattering, special  # importing one registers its entries
