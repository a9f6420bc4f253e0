"""Scripted incidents. The names here are also how a user describes a case of their own."""

from repro.cases.expectations import Check, Fails, Run, Works, WrongResult
from repro.cases.model import Arm, Case, Option, Settings

__all__ = ["Arm", "Case", "Check", "Fails", "Option", "Run", "Settings", "Works", "WrongResult"]
