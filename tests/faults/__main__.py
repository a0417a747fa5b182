import sys

from tests.faults.scenario import play

report = play(int(sys.argv[1]))
print(*report.trace, report, sep="\n")
sys.exit(bool(report.violations))
