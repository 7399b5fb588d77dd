"""Runs all kinds of job at once under random faults, and checks the outcome.

A run is a series of rounds. Each submits its workloads during a storm of
faults, mends all that is broken, lets the jobs end, and calls the checker.
A later fault may wake a job that an earlier one left hanging, so many short
rounds find more than a long one.

The seed fixes what is drawn, but not what the servers are doing at the time.
"""
