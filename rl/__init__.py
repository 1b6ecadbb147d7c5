"""The outer loop: with the harness frozen, train the policy."""
