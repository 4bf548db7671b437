"""Gradient descent.

gradient_descent   the steps
lazy               steps on a wide matrix that leave the columns outside a batch for later
pacing             the rate of each
rates              the largest stable rate, and the automatic one
minimum            the default solver's result, as a yardstick
"""
