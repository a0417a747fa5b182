import sys

from tests.faults import scenario, whole_or_nothing

report = (whole_or_nothing if "--whole" in sys.argv[2:] else scenario).play(int(sys.argv[1]))
print(*report.trace, report, sep="\n")
sys.exit(bool(report.violations))
