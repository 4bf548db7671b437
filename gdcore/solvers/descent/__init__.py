"""Gradient descent.

gradient_descent   the steps
pacing             the rate of each
rates              the largest stable rate, and the automatic one
minimum            the default solver's result, as a yardstick
"""
