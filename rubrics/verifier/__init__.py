"""The checking code. Standard library only: every task package carries this folder and runs it as its verifier.

A check takes the attempt and its criterion's settings, and says how far the criterion is met, from 0 to 1.
"""
