"""Loops: recorded pass by pass, or compiled whole."""
