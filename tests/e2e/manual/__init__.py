"""Tests of the manual itself."""
