"""A quadratic loss.

refinement       Newton's step, repeated until only rounding is left
pseudo_inverse   that step, with the decision of rank
"""
