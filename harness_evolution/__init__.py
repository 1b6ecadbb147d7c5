"""The inner loop: with the policy frozen, improve the harness one edit at a time."""
