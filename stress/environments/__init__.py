"""Python environments with chosen packages and a chosen BLAS, built once and kept in the cache."""

from stress.environments.build import Environment, provision
from stress.environments.spec import HARNESS_PYTHON, Spec
from stress.environments.vendors import VENDORS, WHEEL

__all__ = ["HARNESS_PYTHON", "VENDORS", "WHEEL", "Environment", "Spec", "provision"]
