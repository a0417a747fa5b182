import sys

from tests.faults import handovers, scenario, whole_or_nothing

kinds = {"--whole": whole_or_nothing, "--handovers": handovers}
report = kinds.get(sys.argv[-1], scenario).play(int(sys.argv[1]))
print(*report.trace, report, sep="\n")
sys.exit(bool(report.violations))
