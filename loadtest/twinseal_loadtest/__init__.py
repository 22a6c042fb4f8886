"""The load tester, the testbed, the fault campaign, the benchmarks and their reports."""
