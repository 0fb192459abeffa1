"""Prints the nanoseconds that pickle.load takes on a file."""

import pickle
import sys
import time

with open(sys.argv[1], "rb") as file:
    start = time.perf_counter_ns()
    loaded = pickle.load(file)
    print(time.perf_counter_ns() - start)
